// A trainable recurrent layer's way from tensors to its kernels. Its other rules are in
// cover_fast/ops/recurrence.py. A cell without c takes None for it, and gives an empty tensor.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "kernels/isa.h"
#include "kernels/scratch.h"
#include "ops/lengths.h"
#include "ops/runtime.h"

namespace cover_fast::cpu {
namespace {

using Optional = std::optional<Tensor>;

const Placement kFloat = cpu_floats();

Optional checked(const char* name, const Optional& tensor, Shape shape) {
  return tensor ? Optional(kFloat.checked(name, *tensor, shape)) : std::nullopt;
}

// A result that the caller may do without. It is then empty, and its pointer null.
struct Wanted {
  Tensor tensor;
  float* data;

  Wanted(bool wanted, Shape shape)
      : tensor(wanted ? new_floats(shape) : new_floats({0})),
        data(wanted ? output<float>(tensor) : nullptr) {
    prefer_huge_pages(data, tensor.numel() * sizeof(float));
  }
};

const CellKernels& checked_cell(int64_t index) {
  const CellTable& table = kernels().recurrent;
  if (index < 0 || index >= table.count) {
    refuse("cell must be between 0 and ", table.count - 1, ", got ", index);
  }
  return table.cells[index];
}

struct LayerArguments {
  const CellKernels& cell;
  const bool has_c = cell.shape.states > 1;
  int64_t rows, batch, input_size, size, gates;
  std::vector<int64_t> step_rows;
  Tensor x, weight_ih, weight_hh;
  Optional h_0;

  LayerArguments(int64_t cell_index, const Tensor& any_x, const Tensor& lengths,
                 const Optional& any_h_0, const Tensor& any_weight_ih, const Tensor& any_weight_hh)
      : cell(checked_cell(cell_index)) {
    check_dimensions("x", any_x, 2);
    check_dimensions("weight_hh", any_weight_hh, 2);
    rows = any_x.size(0), input_size = any_x.size(1), size = any_weight_hh.size(1);
    if (size == 0) refuse("weight_hh must have a column, got ", describe(any_weight_hh.sizes()));
    gates = cell.shape.gates * size;
    step_rows = checked_step_rows(checked_lengths(lengths, rows), rows);
    batch = lengths.size(0);
    x = kFloat.checked("x", any_x, any_x.sizes());
    weight_hh = kFloat.checked("weight_hh", any_weight_hh, {gates, size});
    weight_ih = kFloat.checked("weight_ih", any_weight_ih, {gates, input_size});
    h_0 = checked("h_0", any_h_0, {batch, size});
  }

  Optional like_c(const char* name, const Optional& any) const {
    return has_c ? checked(name, any, {batch, size}) : std::nullopt;
  }

  // Of the forward pass, as the kernels pad it. To read the weights takes as long as a few rows do.
  int64_t multiplications() const {
    return (rows + 4) * round_up(gates, kWidestPanel) * (size + input_size);
  }

  RecurrentInputs pointers(bool reverse, bool bfloat16) const {
    return {batch,
            static_cast<int64_t>(step_rows.size()) - 1,
            input_size,
            size,
            step_rows.data(),
            reverse,
            input<float>(x),
            input<float>(weight_ih),
            input<float>(weight_hh),
            input<float>(h_0),
            bfloat16 ? &bfloat16_gemm() : nullptr};
  }
};

std::tuple<Tensor, Tensor, Tensor, Tensor> recurrent_layer(
    const Tensor& x, const Tensor& lengths, const Optional& h_0, const Optional& any_c_0,
    const Tensor& weight_ih, const Tensor& weight_hh, const Optional& any_bias_ih,
    const Optional& any_bias_hh, int64_t cell, bool reverse, bool save, bool bfloat16) {
  const LayerArguments args(cell, x, lengths, h_0, weight_ih, weight_hh);
  const int64_t rows = args.rows, batch = args.batch, size = args.size;
  const Optional c_0 = args.like_c("c_0", any_c_0);
  const Optional bias_ih = checked("bias_ih", any_bias_ih, {args.gates});
  const Optional bias_hh = checked("bias_hh", any_bias_hh, {args.gates});
  const Tensor y = new_floats({rows, size}), h_n = new_floats({batch, size});
  const Wanted c_n(args.has_c, {batch, size});
  const Wanted saved(save, {rows, args.cell.shape.saved * size});
  const RecurrentForward layer{args.pointers(reverse, bfloat16),
                               input<float>(c_0),
                               input<float>(bias_ih),
                               input<float>(bias_hh),
                               output<float>(y),
                               {output<float>(h_n), c_n.data},
                               saved.data};
  in_parallel_region(args.multiplications(), [&] { args.cell.forward(layer); });
  return {y, h_n, c_n.tensor, saved.tensor};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> recurrent_layer_backward(
    const Optional& any_grad_y, const Optional& any_grad_h_n, const Optional& any_grad_c_n,
    const Tensor& any_saved, const Tensor& x, const Tensor& lengths, const Optional& h_0,
    const Tensor& weight_ih, const Tensor& weight_hh, int64_t cell, bool reverse, bool for_x,
    bool for_weights, bool bfloat16) {
  const LayerArguments args(cell, x, lengths, h_0, weight_ih, weight_hh);
  const int64_t rows = args.rows, batch = args.batch, size = args.size;
  const Optional grad_y = checked("grad_y", any_grad_y, {rows, size});
  const Optional grad_h_n = checked("grad_h_n", any_grad_h_n, {batch, size});
  const Optional grad_c_n = args.like_c("grad_c_n", any_grad_c_n);
  const Tensor saved = kFloat.checked("saved", any_saved, {rows, args.cell.shape.saved * size});
  const Tensor grad_h_0 = new_floats({batch, size});
  const Wanted grad_c_0(args.has_c, {batch, size}), grad_x(for_x, x.sizes());
  const Wanted grad_ih(for_weights, weight_ih.sizes()), grad_hh(for_weights, weight_hh.sizes());
  const Wanted grad_bias_ih(for_weights, {args.gates}), grad_bias_hh(for_weights, {args.gates});
  const RecurrentBackward layer{args.pointers(reverse, bfloat16),
                                input<float>(saved),
                                input<float>(grad_y),
                                {input<float>(grad_h_n), input<float>(grad_c_n)},
                                {output<float>(grad_h_0), grad_c_0.data},
                                grad_x.data,
                                grad_ih.data,
                                grad_hh.data,
                                grad_bias_ih.data,
                                grad_bias_hh.data};
  in_parallel_region(2 * args.multiplications(), [&] { args.cell.backward(layer); });
  return {grad_x.tensor,       grad_h_0,           grad_c_0.tensor, grad_ih.tensor, grad_hh.tensor,
          grad_bias_ih.tensor, grad_bias_hh.tensor};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cpu, m) {
  m.def(
      "recurrent_layer(Tensor x, Tensor lengths, Tensor? h_0, Tensor? c_0, Tensor weight_ih, "
      "Tensor weight_hh, Tensor? bias_ih, Tensor? bias_hh, int cell, bool reverse, bool save, "
      "bool bfloat16) -> (Tensor, Tensor, Tensor, Tensor)");
  m.def(
      "recurrent_layer_backward(Tensor? grad_y, Tensor? grad_h_n, Tensor? grad_c_n, Tensor saved, "
      "Tensor x, Tensor lengths, Tensor? h_0, Tensor weight_ih, Tensor weight_hh, int cell, "
      "bool reverse, bool for_x, bool for_weights, bool bfloat16) "
      "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(cover_fast_cpu, CPU, m) {
  m.impl("recurrent_layer", TORCH_BOX(&recurrent_layer));
  m.impl("recurrent_layer_backward", TORCH_BOX(&recurrent_layer_backward));
}

}  // namespace cover_fast::cpu

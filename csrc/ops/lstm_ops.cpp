// The LSTM layer's way from tensors to its kernels. Its other rules are in cover_fast/ops/lstm.py.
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
      : tensor(wanted ? kFloat.empty(shape) : kFloat.empty({0})),
        data(wanted ? output<float>(tensor) : nullptr) {
    prefer_huge_pages(data, tensor.numel() * sizeof(float));
  }
};

struct LstmArguments {
  int64_t rows, batch, input_size, size;
  std::vector<int64_t> step_rows;
  Tensor x, weight_ih, weight_hh;
  Optional h_0;

  LstmArguments(const Tensor& any_x, const Tensor& lengths, const Optional& any_h_0,
                const Tensor& any_weight_ih, const Tensor& any_weight_hh) {
    check_dimensions("x", any_x, 2);
    check_dimensions("weight_hh", any_weight_hh, 2);
    rows = any_x.size(0), input_size = any_x.size(1), size = any_weight_hh.size(1);
    if (size == 0) refuse("weight_hh must have a column, got ", describe(any_weight_hh.sizes()));
    step_rows = checked_step_rows(checked_lengths(lengths, rows), rows);
    batch = lengths.size(0);
    x = kFloat.checked("x", any_x, any_x.sizes());
    weight_hh = kFloat.checked("weight_hh", any_weight_hh, {4 * size, size});
    weight_ih = kFloat.checked("weight_ih", any_weight_ih, {4 * size, input_size});
    h_0 = checked("h_0", any_h_0, {batch, size});
  }

  // Of the forward pass. To read the weights takes as long as a few rows do.
  int64_t multiplications() const { return (rows + 4) * 4 * size * (size + input_size); }

  LstmInputs pointers(bool reverse, bool bfloat16) const {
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
            bfloat16 ? &bfloat16_products() : nullptr};
  }
};

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> lstm_layer(
    const Tensor& x, const Tensor& lengths, const Optional& h_0, const Optional& any_c_0,
    const Tensor& weight_ih, const Tensor& weight_hh, const Optional& any_bias_ih,
    const Optional& any_bias_hh, bool reverse, bool keep_gates, bool bfloat16) {
  const LstmArguments args(x, lengths, h_0, weight_ih, weight_hh);
  const int64_t rows = args.rows, batch = args.batch, size = args.size;
  const Optional c_0 = checked("c_0", any_c_0, {batch, size});
  const Optional bias_ih = checked("bias_ih", any_bias_ih, {4 * size});
  const Optional bias_hh = checked("bias_hh", any_bias_hh, {4 * size});
  const Tensor y = kFloat.empty({rows, size});
  const Tensor h_n = kFloat.empty({batch, size}), c_n = kFloat.empty({batch, size});
  const Wanted gates(keep_gates, {rows, 4 * size}), previous_c(keep_gates, {rows, size});
  const LstmForward layer{args.pointers(reverse, bfloat16),
                          input<float>(c_0),
                          input<float>(bias_ih),
                          input<float>(bias_hh),
                          output<float>(y),
                          output<float>(h_n),
                          output<float>(c_n),
                          gates.data,
                          previous_c.data};
  with_threads_at_hand(args.multiplications(), [&] { kernels().lstm_forward(layer); });
  return {y, h_n, c_n, gates.tensor, previous_c.tensor};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> lstm_layer_backward(
    const Optional& any_grad_y, const Optional& any_grad_h_n, const Optional& any_grad_c_n,
    const Tensor& any_gates, const Tensor& any_previous_c, const Tensor& x, const Tensor& lengths,
    const Optional& h_0, const Tensor& weight_ih, const Tensor& weight_hh, bool reverse, bool for_x,
    bool for_weights, bool bfloat16) {
  const LstmArguments args(x, lengths, h_0, weight_ih, weight_hh);
  const int64_t rows = args.rows, batch = args.batch, size = args.size;
  const Optional grad_y = checked("grad_y", any_grad_y, {rows, size});
  const Optional grad_h_n = checked("grad_h_n", any_grad_h_n, {batch, size});
  const Optional grad_c_n = checked("grad_c_n", any_grad_c_n, {batch, size});
  const Tensor gates = kFloat.checked("gates", any_gates, {rows, 4 * size});
  const Tensor previous_c = kFloat.checked("previous_c", any_previous_c, {rows, size});
  const Tensor grad_h_0 = kFloat.empty({batch, size}), grad_c_0 = kFloat.empty({batch, size});
  const Wanted grad_x(for_x, x.sizes()), grad_bias(for_weights, {4 * size});
  const Wanted grad_ih(for_weights, weight_ih.sizes()), grad_hh(for_weights, weight_hh.sizes());
  const LstmBackward layer{args.pointers(reverse, bfloat16),
                           input<float>(gates),
                           input<float>(previous_c),
                           input<float>(grad_y),
                           input<float>(grad_h_n),
                           input<float>(grad_c_n),
                           output<float>(grad_h_0),
                           output<float>(grad_c_0),
                           grad_x.data,
                           grad_ih.data,
                           grad_hh.data,
                           grad_bias.data};
  with_threads_at_hand(2 * args.multiplications(), [&] { kernels().lstm_backward(layer); });
  return {grad_x.tensor, grad_h_0, grad_c_0, grad_ih.tensor, grad_hh.tensor, grad_bias.tensor};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cpu, m) {
  m.def(
      "lstm_layer(Tensor x, Tensor lengths, Tensor? h_0, Tensor? c_0, Tensor weight_ih, "
      "Tensor weight_hh, Tensor? bias_ih, Tensor? bias_hh, bool reverse, bool keep_gates, "
      "bool bfloat16) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
  m.def(
      "lstm_layer_backward(Tensor? grad_y, Tensor? grad_h_n, Tensor? grad_c_n, Tensor gates, "
      "Tensor previous_c, Tensor x, Tensor lengths, Tensor? h_0, Tensor weight_ih, "
      "Tensor weight_hh, bool reverse, bool for_x, bool for_weights, bool bfloat16) "
      "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(cover_fast_cpu, CPU, m) {
  m.impl("lstm_layer", TORCH_BOX(&lstm_layer));
  m.impl("lstm_layer_backward", TORCH_BOX(&lstm_layer_backward));
}

}  // namespace cover_fast::cpu

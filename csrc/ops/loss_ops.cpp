// The parts of the fused training loss. They write into buffers that the caller owns, and have no
// autograd rules, because each fused op has a backward pass of its own.
#include <torch/csrc/stable/library.h>

#include "ops/operand.h"

namespace cover_fast::cpu {
namespace {

const Placement kFloat = cpu_floats();

void matmul(const Tensor& out, const Tensor& any_a, const Tensor& any_b, bool accumulate,
            bool bfloat16) {
  const Operand a("a", any_a), b("b", any_b);
  kFloat.check("b", any_b, {a.matrix.columns, b.matrix.columns});
  float* sums = kFloat.writable<float>("out", out, {a.matrix.rows, b.matrix.columns});
  gemm_in(bfloat16).matmul(a.matrix, b.matrix, {sums, b.matrix.columns, accumulate});
}

Tensor pack(const Tensor& any_b, bool bfloat16) {
  const DenseGemm& gemm = gemm_in(bfloat16);
  const Operand b("b", any_b);
  const int64_t words = ceil_div(b.matrix.rows, gemm.per_word);
  const Tensor packed = kFloat.empty({round_up(b.matrix.columns, kWidestPanel), words});
  gemm.pack(b.matrix, output<float>(packed));
  return packed;
}

void matmul_packed(const Tensor& out, const Tensor& any_a, const Tensor& any_packed,
                   bool accumulate, bool bfloat16) {
  const DenseGemm& gemm = gemm_in(bfloat16);
  const Operand a("a", any_a);
  check_dimensions("out", out, 2);
  const int64_t columns = out.size(1), words = ceil_div(a.matrix.columns, gemm.per_word);
  float* sums = kFloat.writable<float>("out", out, {a.matrix.rows, columns});
  const Tensor packed =
      kFloat.checked("packed", any_packed, {round_up(columns, kWidestPanel), words});
  gemm.matmul_packed(a.matrix, input<float>(packed), columns, {sums, columns, accumulate});
}

void lstm_cell(const Tensor& gates, const Tensor& any_previous_c, const Tensor& h,
               const Tensor& c) {
  check_dimensions("c", c, 2);
  const int64_t rows = c.size(0), size = c.size(1);
  const Tensor previous_c = kFloat.checked("previous_c", any_previous_c, c.sizes());
  kernels().cell_forward({rows, size, kFloat.writable<float>("gates", gates, {rows, 4 * size}),
                          input<float>(previous_c), kFloat.writable<float>("h", h, c.sizes()),
                          kFloat.writable<float>("c", c, c.sizes())});
}

void lstm_cell_backward(const Tensor& any_gates, const Tensor& any_previous_c, const Tensor& any_c,
                        const Tensor& any_grad_h, const Tensor& grad_c, const Tensor& grad_gates) {
  check_dimensions("c", any_c, 2);
  const int64_t rows = any_c.size(0), size = any_c.size(1);
  const Tensor gates = kFloat.checked("gates", any_gates, {rows, 4 * size});
  const Tensor previous_c = kFloat.checked("previous_c", any_previous_c, {rows, size});
  kFloat.check("c", any_c, {rows, size});  // which this kernel makes again from the gates
  const Tensor grad_h = kFloat.checked("grad_h", any_grad_h, {rows, size});
  kernels().cell_backward({rows, size, input<float>(gates), input<float>(previous_c),
                           input<float>(grad_h),
                           kFloat.writable<float>("grad_c", grad_c, {rows, size}),
                           kFloat.writable<float>("grad_gates", grad_gates, gates.sizes())});
}

Tensor cross_entropy(const Tensor& sums, const Tensor& any_bias, const Tensor& any_targets,
                     double smoothing) {
  check_dimensions("sums", sums, 2);
  const int64_t rows = sums.size(0), size = sums.size(1);
  const Tensor bias = kFloat.checked("bias", any_bias, {size});
  const Tensor targets = kFloat.with(ScalarType::Long).checked("targets", any_targets, {rows});
  const int64_t* ids = input<int64_t>(targets);
  for (int64_t r = 0; r < rows; ++r) {
    if (ids[r] < 0 || ids[r] >= size)
      refuse("targets must be from 0 to ", size - 1, ", got ", ids[r]);
  }
  const Tensor losses = kFloat.empty({rows});
  kernels().cross_entropy({rows, size, kFloat.writable<float>("sums", sums, sums.sizes()),
                           input<float>(bias), ids, float(smoothing), output<float>(losses)});
  return losses;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cpu, m) {
  m.def("matmul(Tensor(a!) out, Tensor a, Tensor b, bool accumulate, bool bfloat16=False) -> ()");
  m.def("pack(Tensor b, bool bfloat16=False) -> Tensor");
  m.def(
      "matmul_packed(Tensor(a!) out, Tensor a, Tensor packed, bool accumulate, bool "
      "bfloat16=False) -> ()");
  m.def("cross_entropy(Tensor(a!) sums, Tensor bias, Tensor targets, float smoothing) -> Tensor");
  m.def("lstm_cell(Tensor(a!) gates, Tensor previous_c, Tensor(b!) h, Tensor(c!) c) -> ()");
  m.def(
      "lstm_cell_backward(Tensor gates, Tensor previous_c, Tensor c, Tensor grad_h, "
      "Tensor(a!) grad_c, Tensor(b!) grad_gates) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(cover_fast_cpu, CPU, m) {
  m.impl("matmul", TORCH_BOX(&matmul));
  m.impl("pack", TORCH_BOX(&pack));
  m.impl("matmul_packed", TORCH_BOX(&matmul_packed));
  m.impl("cross_entropy", TORCH_BOX(&cross_entropy));
  m.impl("lstm_cell", TORCH_BOX(&lstm_cell));
  m.impl("lstm_cell_backward", TORCH_BOX(&lstm_cell_backward));
}

}  // namespace cover_fast::cpu

// The kernels' host is torch: its thread pool, so that there is no second one, and its BLAS.
#include "cpu/runtime.h"

#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/stable/ops.h>

namespace cover_fast::cpu {
namespace {

torch::stable::Tensor borrow(const Matrix& m) {
  return torch::stable::from_blob(
      const_cast<float*>(m.data), {m.rows, m.columns}, {m.row_stride, m.column_stride},
      torch::stable::Device(torch::headeronly::DeviceType::CPU),
      torch::headeronly::ScalarType::Float);
}

}  // namespace

int64_t thread_count() { return torch::stable::get_num_threads(); }

void run_parallel(int64_t count, int64_t grain, void (*run)(int64_t, int64_t, const void*),
                  const void* body) {
  torch::stable::parallel_for(0, count, grain,
                              [=](int64_t begin, int64_t end) { run(begin, end, body); });
}

// This entry point lies below the dispatcher, where neither autocast nor autograd can reach it.
void matmul(const Matrix& a, const Matrix& b, float* out) {
  TORCH_ERROR_CODE_CHECK(aoti_torch_cpu_mm_out(borrow(dense(out, a.rows, b.columns)).get(),
                                               borrow(a).get(), borrow(b).get()));
}

}  // namespace cover_fast::cpu

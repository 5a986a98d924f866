// What the ops need from torch's CUDA side.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#define COVER_FAST_DEVICE_IMPL(library, m) STABLE_TORCH_LIBRARY_IMPL(library, CUDA, m)

namespace cover_fast::cuda {

constexpr auto kDeviceType = torch::headeronly::DeviceType::CUDA;

using torch::stable::accelerator::DeviceGuard;

inline void* current_stream(int32_t device) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

// a @ b of 16-bit matrices, in float32. Asked for a 16-bit result, cuBLAS may add the parts of a
// split sum in 16 bits too.
inline torch::stable::Tensor widening_product(const torch::stable::Tensor& a,
                                              const torch::stable::Tensor& b) {
  using torch::stable::detail::from;
  StableIValue stack[] = {from(a), from(b), from(torch::headeronly::ScalarType::Float)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::mm", "dtype", stack, TORCH_ABI_VERSION));
  return torch::stable::detail::to<torch::stable::Tensor>(stack[0]);
}

}  // namespace cover_fast::cuda

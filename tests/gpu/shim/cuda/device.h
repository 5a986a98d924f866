// Stands in for csrc/cuda/device.h: the ops take CPU tensors.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#define COVER_FAST_DEVICE_IMPL(library, m) STABLE_TORCH_LIBRARY_IMPL(library, CPU, m)

namespace cover_fast::cuda {

constexpr auto kDeviceType = torch::headeronly::DeviceType::CPU;

struct DeviceGuard {
  explicit DeviceGuard(int32_t) {}
};

inline void* current_stream(int32_t) { return nullptr; }

// Torch has aten::mm.dtype only for a GPU.
inline torch::stable::Tensor widening_product(const torch::stable::Tensor& a,
                                              const torch::stable::Tensor& b) {
  constexpr auto kFloat = torch::headeronly::ScalarType::Float;
  return torch::stable::matmul(torch::stable::to(a, kFloat), torch::stable::to(b, kFloat));
}

}  // namespace cover_fast::cuda

// What the ops need from torch's CUDA side.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#define COVER_FAST_DEVICE_IMPL(library, m) STABLE_TORCH_LIBRARY_IMPL(library, CUDA, m)

namespace cover_fast::cuda {

constexpr auto kDeviceType = torch::headeronly::DeviceType::CUDA;

using torch::stable::accelerator::DeviceGuard;

inline void* current_stream(int32_t device) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

}  // namespace cover_fast::cuda

// Stands in for csrc/cuda/device.h: the ops take CPU tensors.
#pragma once

#include <torch/csrc/stable/library.h>

#define COVER_FAST_DEVICE_IMPL(library, m) STABLE_TORCH_LIBRARY_IMPL(library, CPU, m)

namespace cover_fast::cuda {

constexpr auto kDeviceType = torch::headeronly::DeviceType::CPU;

struct DeviceGuard {
  explicit DeviceGuard(int32_t) {}
};

inline void* current_stream(int32_t) { return nullptr; }

}  // namespace cover_fast::cuda

// As much of CUDA as the kernels use, so that a C++ compiler builds them for the CPU.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __shared__ [[maybe_unused]] static  // blocks run one after another
#define __launch_bounds__(...)
#define __expf expf

struct dim3 {
  unsigned x;
  dim3(unsigned size = 1) : x(size) {}
};

inline dim3 threadIdx, blockIdx;

namespace shim {

// Returns an error's text, or null.
const char* run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);
void wait_for_block();
// Waits for the whole warp, and returns the value that the lane at this lane ^ gap has offered.
uint64_t exchange(uint64_t value, int gap);

}  // namespace shim

inline void __syncthreads() { shim::wait_for_block(); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int gap) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = shim::exchange(bits, gap);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }

using cudaStream_t = void*;
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline void cudaGetLastError() {}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Parameters... arguments) {
  return shim::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(arguments...); });
}

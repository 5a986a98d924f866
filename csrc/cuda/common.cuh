// What the kernels share: the choice of dtype, the launch, and reductions over a warp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <cmath>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "cuda/kernels.h"

namespace cover_fast::cuda {

// Every kernel runs in blocks of this shape, on a flat grid.
constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;
constexpr unsigned kAllLanes = 0xffffffff;

__host__ __device__ inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Calls body(T{}) with the queue's element type.
template <class Body>
void with_dtype(Queue queue, const Body& body) {
  switch (queue.dtype) {
    case Dtype::kFloat32:
      return body(float{});
    case Dtype::kFloat16:
      return body(__half{});
    case Dtype::kBfloat16:
      return body(__nv_bfloat16{});
  }
}

// Void pointers take on the types that the kernel asks for.
template <class... Parameters, class... Arguments>
void launch(Queue queue, void (*kernel)(Parameters...), int64_t blocks, Arguments... arguments) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::runtime_error("the input is too large for one CUDA launch");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(queue.stream);
  const cudaError_t error =
      cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...);
  if (error != cudaSuccess) {
    cudaGetLastError();  // or the next caller of this runtime would be given it too
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
  }
}

__device__ inline int lane() { return threadIdx.x % kLanes; }
__device__ inline int warp() { return threadIdx.x / kLanes; }
__device__ inline int64_t warp_in_grid() { return int64_t{blockIdx.x} * kWarps + warp(); }

// A block's place, when each row has one for every kThreads columns; and this thread's column.
struct Cell {
  int64_t row, column;
};

__device__ inline Cell cell_in_grid(int64_t columns) {
  const unsigned blocks = ceil_div(columns, kThreads);
  return {blockIdx.x / blocks, int64_t{blockIdx.x % blocks} * kThreads + threadIdx.x};
}

inline int64_t blocks_for_cells(int64_t rows, int64_t columns) {
  return rows * ceil_div(columns, kThreads);
}

template <class T>
__device__ inline float load(const T* x, int64_t i) {
  return static_cast<float>(x[i]);
}

template <class T>
__device__ inline void store(T* x, int64_t i, float value) {
  x[i] = T(value);
}

// Neighbouring elements, which one instruction loads.
template <class T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T elements[kSize];

  __device__ static Pack at(const T* first) { return *reinterpret_cast<const Pack*>(first); }
  __device__ float operator[](int i) const { return load(elements, i); }
};

// Every lane calls these, and every lane gets the result.
template <class T>
__device__ inline T warp_sum(T x) {
  for (int gap = kLanes / 2; gap; gap /= 2) x += __shfl_xor_sync(kAllLanes, x, gap);
  return x;
}

template <class T>
__device__ inline T warp_max(T x) {
  for (int gap = kLanes / 2; gap; gap /= 2) {
    const T other = __shfl_xor_sync(kAllLanes, x, gap);
    x = other > x ? other : x;
  }
  return x;
}

__device__ inline float sigmoid(float x) { return 1 / (1 + __expf(-x)); }

// As exact as results of type T need. The hardware's own has 11 good bits, and bfloat16 keeps 8.
template <class T>
__device__ inline float tanh_for(float x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  } else
#endif
    return tanhf(x);
}

}  // namespace cover_fast::cuda

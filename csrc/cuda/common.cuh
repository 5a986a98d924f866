// What the kernels share: the choice of dtype, the launch, and reductions over a warp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <initializer_list>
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

template <class Parameter, class Argument>
Parameter as_parameter(Argument argument) {
  if constexpr (std::is_pointer_v<Argument>) {
    return reinterpret_cast<Parameter>(argument);
  } else {
    return argument;
  }
}

// Pointers take on the types that the kernel asks for.
template <class... Parameters, class... Arguments>
void launch(Queue queue, void (*kernel)(Parameters...), int64_t blocks, Arguments... arguments) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::runtime_error("the input is too large for one CUDA launch");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(queue.stream);
  const cudaError_t error =
      cudaLaunchKernelEx(&config, kernel, as_parameter<Parameters>(arguments)...);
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

template <class To, class From>
__device__ inline To same_bits(From x) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(static_cast<void*>(&result), &x, sizeof x);
  return result;
}

// Neighbouring elements, which are loaded and stored up to 16 bytes at a time.
template <class T, int kElements>
struct alignas(std::min<size_t>(sizeof(T) * kElements, 16)) Pack {
  using Element = T;
  using Floats = Pack<float, kElements>;
  static constexpr int kSize = kElements;
  // Elements of 16 bits stay in pairs until they are used. Otherwise the compiler takes a pack
  // apart as soon as it is loaded, and each load waits for the one before.
  static constexpr bool kPaired = sizeof(T) == 2 && kSize > 1;

  std::conditional_t<kPaired, uint32_t[(kSize + 1) / 2], T[kSize]> data;

  __device__ float operator[](int i) const {
    if constexpr (!kPaired) {
      return load(data, i);
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return __uint_as_float(i % 2 ? data[i / 2] & 0xffff0000 : data[i / 2] << 16);
    } else {
      return static_cast<float>(same_bits<T>(static_cast<uint16_t>(data[i / 2] >> i % 2 * 16)));
    }
  }

  __device__ void set(int i, T value) {
    if constexpr (kPaired) {
      const uint32_t bits = same_bits<uint16_t>(value), pair = data[i / 2];
      data[i / 2] = i % 2 ? (pair & 0xffff) | bits << 16 : (pair & 0xffff0000) | bits;
    } else {
      data[i] = value;
    }
  }
};

// Calls body(Pack{}) with the queue's element type. A pack has up to kMost elements and 16 bytes,
// or one element if some row of the arrays would not start at a pack's boundary.
template <int kMost, class Body>
void with_pack(Queue queue, std::initializer_list<int64_t> widths,
               std::initializer_list<const void*> arrays, const Body& body) {
  with_dtype(queue, [&](auto t) {
    using Wide = Pack<decltype(t), std::min<int>(kMost, 16 / sizeof t)>;
    bool fits = true;
    for (const int64_t width : widths) fits &= width % Wide::kSize == 0;
    for (const void* array : arrays) fits &= reinterpret_cast<uintptr_t>(array) % 16 == 0;
    fits ? body(Wide{}) : body(Pack<decltype(t), 1>{});
  });
}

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

#if __CUDA_ARCH__ >= 800
// One instruction finds the greatest of 32 bits, where shuffles would take ten for all 64.
template <>
__device__ inline unsigned long long warp_max(unsigned long long x) {
  const unsigned high = __reduce_max_sync(kAllLanes, static_cast<unsigned>(x >> 32));
  const unsigned low = __reduce_max_sync(kAllLanes, x >> 32 == high ? static_cast<unsigned>(x) : 0);
  return static_cast<unsigned long long>(high) << 32 | low;
}
#endif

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

// The attention of a decoder's step in one launch, and in another its query's gradient.
//
// A block has one query, and keeps its scores in shared memory. Its warps divide the source steps,
// and its lanes the columns, 16 bytes at a time where the arrays allow. A small batch would leave
// most multiprocessors idle, so there several blocks share a query's output columns. Each of them
// makes all the scores for itself, since blocks cannot wait for one another.
#pragma once

#include <algorithm>

#include "cuda/softmax.cuh"

namespace cover_fast::cuda::few_queries {

constexpr int kMaxQueries = 8, kMaxSteps = 1024;
constexpr int kEnoughBlocks = 128;
constexpr int kAtOnce = 4;  // the steps whose loads a warp has in flight

// A block's query, and which of that query's `slices` blocks it is.
struct Share {
  int64_t row, b;
  int slice, slices;

  __device__ Share(const Attention& in, int count)
      : row(blockIdx.x / count), b(row / in.queries), slice(blockIdx.x % count), slices(count) {}
};

// For each attended step t of `rows` [batch, steps, width], scores[t] = v . tanh(own + rows[t]), or
// else own . rows[t].
template <int kPack, bool kAdditive, class T>
__device__ inline void score_steps(const Attention& in, int64_t b, const T* own, const T* rows,
                                   int64_t width, float* scores) {
  using Elements = Pack<T, kPack>;
  for (int first = warp() * kAtOnce; first < in.steps; first += kWarps * kAtOnce) {
    unsigned seen = 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) seen |= unsigned{attends(in, b, first + i)} << i;
    if (!seen) continue;

    float sums[kAtOnce] = {};
    for (int64_t a = lane() * kPack; a < width; a += kLanes * kPack) {
      const Elements left = Elements::at(own + a);
      const Elements v = kAdditive ? Elements::at(static_cast<const T*>(in.v) + a) : Elements{};
      Elements right[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (seen >> i & 1) right[i] = Elements::at(rows + (b * in.steps + first + i) * width + a);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
        for (int j = 0; j < kPack; ++j) {
          sums[i] += kAdditive ? v[j] * tanh_for<T>(left[j] + right[i][j]) : left[j] * right[i][j];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float sum = warp_sum(sums[i]);
      if (lane() == 0 && seen >> i & 1) scores[first + i] = sum;
    }
  }
}

// Calls write(column, sum) for this block's columns of `rows` [batch, steps, width]. The sum is
// over the attended steps, of scores[t] * rows[t], or else of scores[t] * tanh'(query + rows[t]).
template <int kPack, bool kThroughTanh, class T, class Write>
__device__ inline void sum_steps(const Attention& in, Share share, const T* rows, int64_t width,
                                 const float* scores, const Write& write) {
  using Elements = Pack<T, kPack>;
  constexpr int kTile = kLanes * kPack;
  static_assert(kTile <= kThreads);
  __shared__ float by_warp[kWarps][kTile];
  const T* query = static_cast<const T*>(in.query) + share.row * in.width;

  for (int64_t start = share.slice * kTile; start < width; start += share.slices * kTile) {
    const int64_t a = start + lane() * kPack;
    const Elements own = kThroughTanh && a < width ? Elements::at(query + a) : Elements{};
    float sums[kPack] = {};
    for (int first = warp() * kAtOnce; first < in.steps; first += kWarps * kAtOnce) {
      Elements x[kAtOnce] = {};
      bool seen[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        seen[i] = a < width && attends(in, share.b, first + i);
        if (seen[i]) x[i] = Elements::at(rows + (share.b * in.steps + first + i) * width + a);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (!seen[i]) continue;
#pragma unroll
        for (int j = 0; j < kPack; ++j) {
          const float hidden = kThroughTanh ? tanh_for<T>(own[j] + x[i][j]) : 0.f;
          sums[j] += scores[first + i] * (kThroughTanh ? 1 - hidden * hidden : x[i][j]);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < kPack; ++j) by_warp[warp()][lane() * kPack + j] = sums[j];
    __syncthreads();
    const int64_t column = start + threadIdx.x;
    if (threadIdx.x < kTile && column < width) {
      float sum = 0;
      for (int i = 0; i < kWarps; ++i) sum += by_warp[i][threadIdx.x];
      write(column, sum);
    }
    __syncthreads();  // before the next tile's sums take their place
  }
}

template <class T, int kPack>
__global__ void attend(Attention in, int slices, T* context, T* weights) {
  __shared__ float scores[kMaxSteps];
  const Share share(in, slices);
  const T* query = static_cast<const T*>(in.query) + share.row * in.width;
  score_steps<kPack, true>(in, share.b, query, static_cast<const T*>(in.keys), in.width, scores);
  __syncthreads();
  if (warp() == 0) {
    softmax_row(in, share.b, scores, [&](int64_t t, float weight) {
      scores[t] = static_cast<float>(T(weight));  // as the backward pass will see it
      if (share.slice == 0) store(weights, share.row * in.steps + t, weight);
    });
  }
  __syncthreads();
  sum_steps<kPack, false>(
      in, share, static_cast<const T*>(in.values), in.value_width, scores,
      [&](int64_t column, float sum) { store(context, share.row * in.value_width + column, sum); });
}

template <class T, int kPack>
__global__ void query_gradient(Attention in, int slices, const T* weights, const T* grad_context,
                               const T* grad_weights, float* grad_query) {
  __shared__ float grads[kMaxSteps];
  const Share share(in, slices);
  score_steps<kPack, false>(in, share.b, grad_context + share.row * in.value_width,
                            static_cast<const T*>(in.values), in.value_width, grads);
  __syncthreads();
  if (warp() == 0) {
    const int64_t first = share.row * in.steps;
    softmax_row_backward(in, share.b, weights + first, grad_weights + first, grads);
  }
  __syncthreads();
  sum_steps<kPack, true>(
      in, share, static_cast<const T*>(in.keys), in.width, grads, [&](int64_t column, float sum) {
        grad_query[share.row * in.width + column] = sum * load(static_cast<const T*>(in.v), column);
      });
}

template <class T>
constexpr int kWidePack = 16 / sizeof(T);

inline bool is_aligned(const void* array) { return reinterpret_cast<uintptr_t>(array) % 16 == 0; }

template <class T>
bool has_aligned_rows(const Attention& in) {
  return in.width % kWidePack<T> == 0 && in.value_width % kWidePack<T> == 0 &&
         is_aligned(in.query) && is_aligned(in.keys) && is_aligned(in.values) && is_aligned(in.v);
}

template <class T>
int slices_for(const Attention& in, int64_t columns) {
  const int64_t wanted = kEnoughBlocks / std::max<int64_t>(in.batch * in.queries, 1);
  const int64_t tiles = ceil_div(columns, kLanes * kWidePack<T>);
  return std::max<int64_t>(std::min(wanted, tiles), 1);
}

inline bool serves_forward(const Attention& in) {
  return in.queries <= kMaxQueries && in.steps <= kMaxSteps;
}

// Training steps back through one query at a time, and takes the other gradients afterwards.
inline bool serves_backward(const Attention& in, const AttentionGradients& grad) {
  return !grad.v_shares && !grad.values && in.queries == 1 && in.steps <= kMaxSteps;
}

template <class T>
void forward(Queue queue, const Attention& in, void* context, void* weights) {
  const auto kernel = has_aligned_rows<T>(in) ? attend<T, kWidePack<T>> : attend<T, 1>;
  const int slices = slices_for<T>(in, in.value_width);
  launch(queue, kernel, in.batch * in.queries * slices, in, slices, context, weights);
}

template <class T>
void backward(Queue queue, const Attention& in, const void* weights,
              const AttentionGradients& grad) {
  const bool aligned = has_aligned_rows<T>(in) && is_aligned(grad.context);
  const auto kernel = aligned ? query_gradient<T, kWidePack<T>> : query_gradient<T, 1>;
  const int slices = slices_for<T>(in, in.width);
  launch(queue, kernel, in.batch * in.queries * slices, in, slices, weights, grad.context,
         grad.weights, grad.query);
}

}  // namespace cover_fast::cuda::few_queries

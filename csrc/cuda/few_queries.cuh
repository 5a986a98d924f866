// The attention of a decoder's step in one launch, and in another its query's gradient.
//
// A block has one query, and keeps its scores in shared memory. Its warps divide the source steps,
// and its lanes the columns, 16 bytes at a time where the arrays allow. A small batch would leave
// most multiprocessors idle, so there several blocks share a query's output columns. Each of them
// makes all the scores for itself, since blocks cannot wait for one another.
#pragma once

#include <algorithm>

#include "cuda/scoring.cuh"
#include "cuda/softmax.cuh"

namespace cover_fast::cuda::few_queries {

constexpr int kMaxQueries = 8, kMaxSteps = 1024;
constexpr int kEnoughBlocks = 128;
constexpr int kAhead = 4;   // the packs of each row that a lane has in flight as it scores
constexpr int kAtOnce = 8;  // the steps that it has in flight as it sums

// A block's query, and which of that query's `slices` blocks it is.
struct Share {
  int64_t row, b;
  int slice, slices;

  __device__ Share(const Attention& in, int count)
      : row(blockIdx.x / count), b(row / in.queries), slice(blockIdx.x % count), slices(count) {}
};

// For each attended step t of `rows` [batch, steps, packs], scores[t] = v . tanh(own + rows[t]), or
// else own . rows[t].
template <bool kAdditive, class P>
__device__ inline void score_steps(const Attention& in, int64_t b, const P* own, const P* rows,
                                   int64_t packs, float* scores) {
  for (int first = warp() * kTileSteps; first < in.steps; first += kWarps * kTileSteps) {
    const unsigned seen = attended_steps<kTileSteps>(in, b, first);
    if (!seen) continue;
    score_tile<kAdditive, 1, kAhead>(own, 1, rows + (b * in.steps + first) * packs, seen,
                                     static_cast<const P*>(in.v), packs,
                                     [&](int, int t, float sum) { scores[first + t] = sum; });
  }
}

// Calls write(column, sum) for this block's columns of `rows` [batch, steps, packs]. The sum is
// over the attended steps, of scores[t] * rows[t], or else of scores[t] * tanh'(query + rows[t]).
template <bool kThroughTanh, class P, class Write>
__device__ inline void sum_steps(const Attention& in, Share share, const P* rows, int64_t packs,
                                 const float* scores, const Write& write) {
  using T = typename P::Element;
  constexpr int kTile = kLanes * P::kSize;
  static_assert(kTile <= kThreads);
  __shared__ float by_warp[kWarps][kTile];
  rows += share.b * in.steps * packs;

  for (int64_t start = share.slice * kLanes; start < packs; start += share.slices * kLanes) {
    const int64_t a = start + lane();
    P own = {};
    if (kThroughTanh && a < packs) own = static_cast<const P*>(in.query)[share.row * packs + a];
    float sums[P::kSize] = {};
    for (int first = warp(); first < in.steps; first += kWarps * kAtOnce) {
      P x[kAtOnce] = {};
      bool seen[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        seen[i] = a < packs && attends(in, share.b, first + i * kWarps);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (seen[i]) x[i] = rows[(first + i * kWarps) * packs + a];
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (!seen[i]) continue;
#pragma unroll
        for (int j = 0; j < P::kSize; ++j) {
          const float hidden = kThroughTanh ? tanh_for<T>(own[j] + x[i][j]) : 0.f;
          sums[j] += scores[first + i * kWarps] * (kThroughTanh ? 1 - hidden * hidden : x[i][j]);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < P::kSize; ++j) by_warp[warp()][lane() * P::kSize + j] = sums[j];
    __syncthreads();
    const int64_t column = start * P::kSize + threadIdx.x;
    if (threadIdx.x < kTile && column < packs * P::kSize) {
      float sum = 0;
      for (int i = 0; i < kWarps; ++i) sum += by_warp[i][threadIdx.x];
      write(column, sum);
    }
    __syncthreads();  // before the next tile's sums take their place
  }
}

template <class P, class T = typename P::Element>
__global__ void attend(Attention in, int slices, T* context, T* weights) {
  __shared__ float scores[kMaxSteps];
  const Share share(in, slices);
  const int64_t packs = in.width / P::kSize;
  const P* query = static_cast<const P*>(in.query) + share.row * packs;
  score_steps<true>(in, share.b, query, static_cast<const P*>(in.keys), packs, scores);
  __syncthreads();
  if (warp() == 0) {
    softmax_row(in, share.b, scores, [&](int64_t t, float weight) {
      scores[t] = static_cast<float>(T(weight));  // as the backward pass will see it
      if (share.slice == 0) store(weights, share.row * in.steps + t, weight);
    });
  }
  __syncthreads();
  sum_steps<false>(
      in, share, static_cast<const P*>(in.values), in.value_width / P::kSize, scores,
      [&](int64_t column, float sum) { store(context, share.row * in.value_width + column, sum); });
}

template <class P, class T = typename P::Element>
__global__ void query_gradient(Attention in, int slices, const T* weights, const P* grad_context,
                               const T* grad_weights, float* grad_query) {
  __shared__ float grads[kMaxSteps];
  const Share share(in, slices);
  const int64_t packs = in.value_width / P::kSize;
  score_steps<false>(in, share.b, grad_context + share.row * packs,
                     static_cast<const P*>(in.values), packs, grads);
  __syncthreads();
  if (warp() == 0) {
    const int64_t first = share.row * in.steps;
    softmax_row_backward(in, share.b, weights + first, grad_weights + first, grads);
  }
  __syncthreads();
  sum_steps<true>(in, share, static_cast<const P*>(in.keys), in.width / P::kSize, grads,
                  [&](int64_t column, float sum) {
                    grad_query[share.row * in.width + column] =
                        sum * load(static_cast<const T*>(in.v), column);
                  });
}

template <class P>
int slices_for(const Attention& in, int64_t columns) {
  const int64_t wanted = kEnoughBlocks / std::max<int64_t>(in.batch * in.queries, 1);
  const int64_t tiles = ceil_div(columns, kLanes * P::kSize);
  return std::max<int64_t>(std::min(wanted, tiles), 1);
}

// In a batch that fills the device, a sentence's queries do better to share their loads.
inline bool serves_forward(const Attention& in) {
  const bool is_small = in.queries <= kMaxQueries && in.batch * in.queries <= 2 * kEnoughBlocks;
  return (in.queries == 1 || is_small) && in.steps <= kMaxSteps;
}

// Training steps back through one query at a time, and takes the other gradients afterwards.
inline bool serves_backward(const Attention& in, const AttentionGradients& grad) {
  return !grad.v_shares && !grad.values && in.queries == 1 && in.steps <= kMaxSteps;
}

inline void forward(Queue queue, const Attention& in, void* context, void* weights) {
  const auto arrays = {in.query, in.keys, in.values, in.v};
  with_pack<8>(queue, {in.width, in.value_width}, arrays, [&](auto pack) {
    using P = decltype(pack);
    const int slices = slices_for<P>(in, in.value_width);
    launch(queue, attend<P>, in.batch * in.queries * slices, in, slices, context, weights);
  });
}

inline void backward(Queue queue, const Attention& in, const void* weights,
                     const AttentionGradients& grad) {
  const auto arrays = {in.query, in.keys, in.values, grad.context};
  with_pack<8>(queue, {in.width, in.value_width}, arrays, [&](auto pack) {
    using P = decltype(pack);
    const int slices = slices_for<P>(in, in.width);
    launch(queue, query_gradient<P>, in.batch * in.queries * slices, in, slices, weights,
           grad.context, grad.weights, grad.query);
  });
}

}  // namespace cover_fast::cuda::few_queries

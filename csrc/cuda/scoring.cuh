// The sums of a few queries with a few source steps, by one whole warp.
#pragma once

#include "cuda/softmax.cuh"

namespace cover_fast::cuda {

// A bit for each of the kCount steps from `first` on, which is set if sentence `b` attends to it.
template <int kCount>
__device__ inline unsigned attended_steps(const Attention& in, int64_t b, int64_t first) {
  unsigned seen = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) seen |= unsigned{attends(in, b, first + i)} << i;
  return seen;
}

constexpr int kTileSteps = 4;

// Pairs the first `queries` rows of `left` with those rows of `right` that have a bit in `seen`.
// Calls write(query, step, sum) in one lane, with v . tanh(left + right) or else with left . right.
// Rows have so many `packs`, of which each lane asks for kAhead before it uses any.
template <bool kAdditive, int kQueries, int kAhead, class P, class Write>
__device__ inline void score_tile(const P* left, int queries, const P* right, unsigned seen,
                                  const P* v, int64_t packs, const Write& write) {
  using T = typename P::Element;
  float sums[kQueries][kTileSteps] = {};
  for (int64_t first = lane(); first < packs; first += kLanes * kAhead) {
    P lefts[kAhead][kQueries] = {}, rights[kAhead][kTileSteps] = {}, scales[kAhead] = {};
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int64_t a = first + i * kLanes;
      if (kAdditive && a < packs) scales[i] = v[a];
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        if (a < packs && q < queries) lefts[i][q] = left[q * packs + a];
      }
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t) {
        if (a < packs && seen >> t & 1) rights[i][t] = right[t * packs + a];
      }
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        if (first + i * kLanes >= packs || q >= queries) continue;
#pragma unroll
        for (int j = 0; j < P::kSize; ++j) {
#pragma unroll
          for (int t = 0; t < kTileSteps; ++t) {
            const float x = lefts[i][q][j], y = rights[i][t][j];
            sums[q][t] += kAdditive ? scales[i][j] * tanh_for<T>(x + y) : x * y;
          }
        }
      }
    }
  }
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
#pragma unroll
    for (int t = 0; t < kTileSteps; ++t) {
      const float sum = warp_sum(sums[q][t]);
      if (lane() == q * kTileSteps + t && q < queries && seen >> t & 1) write(q, t, sum);
    }
  }
}

}  // namespace cover_fast::cuda

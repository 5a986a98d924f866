// The softmax of one query's scores over sentence `b`, by one whole warp.
#pragma once

#include "cuda/common.cuh"

namespace cover_fast::cuda {

__device__ inline bool attends(const Attention& in, int64_t b, int64_t t) {
  return t < in.steps && (!in.mask || in.mask[b * in.steps + t]);
}

// Calls write(t, weight) for every step. It may overwrite that step's score.
template <class Write>
__device__ inline void softmax_row(const Attention& in, int64_t b, const float* scores,
                                   const Write& write) {
  float most = -FLT_MAX, total = 0;
  for (int64_t t = lane(); t < in.steps; t += kLanes) {
    if (attends(in, b, t)) most = fmaxf(most, scores[t]);
  }
  most = warp_max(most);
  for (int64_t t = lane(); t < in.steps; t += kLanes) {
    if (attends(in, b, t)) total += expf(scores[t] - most);
  }
  total = warp_sum(total);
  for (int64_t t = lane(); t < in.steps; t += kLanes) {
    write(t, attends(in, b, t) ? expf(scores[t] - most) / total : 0.f);
  }
}

// `grads` holds what the weights get from the context, and is left with the scores' gradient.
template <class T>
__device__ inline void softmax_row_backward(const Attention& in, int64_t b, const T* weights,
                                            const T* grad_weights, float* grads) {
  float mean = 0, total = 0;
  for (int64_t t = lane(); t < in.steps; t += kLanes) {
    if (!attends(in, b, t)) continue;
    grads[t] += load(grad_weights, t);
    mean += load(weights, t) * grads[t];
    total += load(weights, t);
  }
  mean = warp_sum(mean);
  total = warp_sum(total);
  if (total != 0) mean /= total;  // rounded weights do not quite sum to one
  for (int64_t t = lane(); t < in.steps; t += kLanes) {
    grads[t] = attends(in, b, t) ? load(weights, t) * (grads[t] - mean) : 0.f;
  }
}

}  // namespace cover_fast::cuda

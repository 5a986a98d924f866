// Additive attention without the [batch, queries, steps, width] tensor of tanh(query + key): each
// element is made in a register, used and dropped, and made again in the backward pass.
//
// Queries, or keys, go in groups of eight that share each load of the other side. Masked positions
// cost nothing. Every sum has one owner, so repeats are bit-equal. A decoder's step has too few
// queries for that, and takes the kernels of few_queries.cuh.
#include "cuda/few_queries.cuh"
#include "cuda/softmax.cuh"

namespace cover_fast::cuda {
namespace {

constexpr int kGroup = kWarps;

// A warp pairs one row of `right` [batch, steps, width] with a group of rows of `left` [batch,
// queries, width]. It writes v . tanh(left + right) to the scores, or else left . right.
template <class T, bool kAdditive>
__global__ void pair_rows(Attention in, const T* left, const T* right, int64_t width) {
  const int64_t groups = ceil_div(in.queries, kGroup), warp = warp_in_grid();
  const int64_t t = warp % in.steps, first = warp / in.steps % groups * kGroup;
  const int64_t b = warp / in.steps / groups, row = b * in.queries + first;
  if (b >= in.batch || !attends(in, b, t)) return;
  const int count = in.queries - first < kGroup ? in.queries - first : kGroup;
  left += row * width;
  right += (b * in.steps + t) * width;

  float sums[kGroup] = {};
#pragma unroll 4
  for (int64_t a = lane(); a < width; a += kLanes) {
    const float shared = load(right, a), v = kAdditive ? load(static_cast<const T*>(in.v), a) : 0;
#pragma unroll
    for (int q = 0; q < kGroup; ++q) {
      if (q >= count) continue;
      const float own = load(left, q * width + a);
      sums[q] += kAdditive ? v * tanh_for<T>(own + shared) : own * shared;
    }
  }
#pragma unroll
  for (int q = 0; q < kGroup; ++q) {
    if (q >= count) continue;
    const float sum = warp_sum(sums[q]);
    if (lane() == 0) in.scores[(row + q) * in.steps + t] = sum;
  }
}

// A warp has one query, in this kernel and the next.
template <class T>
__global__ void softmax(Attention in, T* weights) {
  const int64_t row = warp_in_grid(), first = row * in.steps;
  if (row >= in.batch * in.queries) return;
  softmax_row(in, row / in.queries, in.scores + first,
              [&](int64_t t, float weight) { store(weights, first + t, weight); });
}

template <class T>
__global__ void softmax_backward(Attention in, const T* weights, const T* grad_weights) {
  const int64_t row = warp_in_grid(), first = row * in.steps;
  if (row >= in.batch * in.queries) return;
  softmax_row_backward(in, row / in.queries, weights + first, grad_weights + first,
                       in.scores + first);
}

// out = weights rows, or with kTransposed weights^T rows. A thread has one column of a group of
// rows of `out`. The group's weights pass through shared memory, a warp bringing each row.
template <class T, bool kTransposed>
__global__ void mix_rows(Attention in, const T* weights, const T* rows, T* out) {
  __shared__ float tile[kLanes][kGroup];
  const int64_t outer = kTransposed ? in.steps : in.queries;
  const int64_t inner = kTransposed ? in.queries : in.steps;
  const int64_t groups = ceil_div(outer, kGroup), width = in.value_width;
  const Cell cell = cell_in_grid(width);
  const int64_t b = cell.row / groups, first = cell.row % groups * kGroup;

  float sums[kGroup] = {};
  for (int64_t start = 0; start < inner; start += kLanes) {
    const int64_t i = first + warp(), j = start + lane();
    const int64_t q = kTransposed ? j : i, t = kTransposed ? i : j;
    __syncthreads();
    tile[lane()][warp()] =
        i < outer && j < inner ? load(weights, (b * in.queries + q) * in.steps + t) : 0.f;
    __syncthreads();
#pragma unroll 8
    for (int k = 0; k < kLanes; ++k) {
      const bool wanted = kTransposed ? start + k < inner : attends(in, b, start + k);
      const int64_t at = (b * inner + start + k) * width + cell.column;
      const float x = wanted && cell.column < width ? load(rows, at) : 0.f;
#pragma unroll
      for (int g = 0; g < kGroup; ++g) sums[g] += tile[k][g] * x;
    }
  }
#pragma unroll
  for (int g = 0; g < kGroup; ++g) {
    if (first + g >= outer || cell.column >= width) continue;
    const bool masked = kTransposed && !attends(in, b, first + g);
    out[(b * outer + first + g) * width + cell.column] = T(masked ? 0.f : sums[g]);
  }
}

// A thread has one column of one sentence. A group of keys stays in registers as the queries pass.
template <class T>
__global__ void tanh_backward(Attention in, const T* query, const T* keys, float* grad_query,
                              T* grad_keys, float* v_shares) {
  const Cell cell = cell_in_grid(in.width);
  if (cell.column >= in.width) return;
  const int64_t b = cell.row;
  const auto at_query = [&](int64_t q) { return (b * in.queries + q) * in.width + cell.column; };
  const auto at_key = [&](int64_t t) { return (b * in.steps + t) * in.width + cell.column; };
  const float v = load(static_cast<const T*>(in.v), cell.column);
  for (int64_t q = 0; q < in.queries; ++q) grad_query[at_query(q)] = 0;

  float to_v = 0;
  for (int64_t first = 0; first < in.steps; first += kGroup) {
    float key[kGroup], to_keys[kGroup] = {};
    unsigned seen = 0;
#pragma unroll
    for (int g = 0; g < kGroup; ++g) {
      seen |= unsigned{attends(in, b, first + g)} << g;
      key[g] = seen >> g & 1 ? load(keys, at_key(first + g)) : 0.f;
    }
    for (int64_t q = 0; seen && q < in.queries; ++q) {
      const float* grad_scores = in.scores + (b * in.queries + q) * in.steps + first;
      const float own = load(query, at_query(q)), earlier = grad_query[at_query(q)];
      float to_query = 0, share = 0;
#pragma unroll
      for (int g = 0; g < kGroup; ++g) {
        const float grad = seen >> g & 1 ? grad_scores[g] : 0.f, hidden = tanh_for<T>(own + key[g]);
        const float product = grad * hidden, to_sum = grad - product * hidden;
        share += product;
        to_query += to_sum;
        to_keys[g] += to_sum;
      }
      to_v += share;
      grad_query[at_query(q)] = earlier + to_query * v;
    }
#pragma unroll
    for (int g = 0; g < kGroup; ++g) {
      if (!grad_keys || first + g >= in.steps) continue;
      grad_keys[at_key(first + g)] = T(seen >> g & 1 ? to_keys[g] * v : 0.f);
    }
  }
  if (v_shares) v_shares[b * in.width + cell.column] = to_v;
}

int64_t blocks_for_pairs(const Attention& in) {
  return ceil_div(in.batch * ceil_div(in.queries, kGroup) * in.steps, kWarps);
}

int64_t blocks_for_queries(const Attention& in) { return ceil_div(in.batch * in.queries, kWarps); }

int64_t blocks_for_mixing(const Attention& in, int64_t rows) {
  return blocks_for_cells(in.batch * ceil_div(rows, kGroup), in.value_width);
}

}  // namespace

void attention_forward(Queue queue, const Attention& in, void* context, void* weights) {
  with_dtype(queue, [&](auto t) {
    using T = decltype(t);
    if (few_queries::serves_forward(in))
      return few_queries::forward<T>(queue, in, context, weights);
    launch(queue, pair_rows<T, true>, blocks_for_pairs(in), in, in.query, in.keys, in.width);
    launch(queue, softmax<T>, blocks_for_queries(in), in, weights);
    launch(queue, mix_rows<T, false>, blocks_for_mixing(in, in.queries), in, weights, in.values,
           context);
  });
}

void attention_backward(Queue queue, const Attention& in, const void* weights,
                        const AttentionGradients& grad) {
  with_dtype(queue, [&](auto t) {
    using T = decltype(t);
    if (few_queries::serves_backward(in, grad))
      return few_queries::backward<T>(queue, in, weights, grad);
    launch(queue, pair_rows<T, false>, blocks_for_pairs(in), in, grad.context, in.values,
           in.value_width);
    launch(queue, softmax_backward<T>, blocks_for_queries(in), in, weights, grad.weights);
    launch(queue, tanh_backward<T>, blocks_for_cells(in.batch, in.width), in, in.query, in.keys,
           grad.query, grad.keys, grad.v_shares);
    if (!grad.values) return;
    launch(queue, mix_rows<T, true>, blocks_for_mixing(in, in.steps), in, weights, grad.context,
           grad.values);
  });
}

void scores_forward(Queue queue, const Attention& in) {
  with_dtype(queue, [&](auto t) {
    using T = decltype(t);
    launch(queue, pair_rows<T, true>, blocks_for_pairs(in), in, in.query, in.keys, in.width);
  });
}

void scores_backward(Queue queue, const Attention& in, float* grad_query, void* grad_keys,
                     float* v_shares) {
  with_dtype(queue, [&](auto t) {
    launch(queue, tanh_backward<decltype(t)>, blocks_for_cells(in.batch, in.width), in, in.query,
           in.keys, grad_query, grad_keys, v_shares);
  });
}

}  // namespace cover_fast::cuda

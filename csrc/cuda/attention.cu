// Additive attention without the [batch, queries, steps, width] tensor of tanh(query + key): each
// element is made in a register, used and dropped, and made again in the backward pass.
//
// Queries and keys go in groups that share each load of the other side. Groups of masked positions
// cost nothing. Every sum has one owner, so repeats are bit-equal. A decoder's step has too few
// queries for that, and takes the kernels of few_queries.cuh.
#include "cuda/few_queries.cuh"
#include "cuda/scoring.cuh"
#include "cuda/softmax.cuh"

namespace cover_fast::cuda {
namespace {

constexpr int kTileQueries = 4;
constexpr int kGroup = kWarps;

// A warp pairs a tile of rows of `left` [batch, queries, packs] with one of `right` [batch, steps,
// packs]. It writes v . tanh(left + right) to the scores, or else left . right.
template <class P, bool kAdditive>
__global__ void pair_rows(Attention in, const P* left, const P* right, int64_t packs) {
  const int64_t step_tiles = ceil_div(in.steps, kTileSteps);
  const int64_t query_tiles = ceil_div(in.queries, kTileQueries);
  const int64_t warp = warp_in_grid(), b = warp / step_tiles / query_tiles;
  if (b >= in.batch) return;
  const int64_t step = warp % step_tiles * kTileSteps;
  const int64_t query = warp / step_tiles % query_tiles * kTileQueries;
  const unsigned seen = attended_steps<kTileSteps>(in, b, step);
  if (!seen) return;

  const int queries = in.queries - query < kTileQueries ? in.queries - query : kTileQueries;
  const int64_t row = b * in.queries + query;
  float* scores = in.scores + row * in.steps + step;
  score_tile<kAdditive, kTileQueries, 1>(
      left + row * packs, queries, right + (b * in.steps + step) * packs, seen,
      static_cast<const P*>(in.v), packs,
      [&](int q, int t, float sum) { scores[q * in.steps + t] = sum; });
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

// out = weights rows, or with kTransposed weights^T rows. A thread has one pack of a group of rows
// of `out`. The group's weights pass through shared memory, a warp bringing each row.
template <class P, bool kTransposed, class T = typename P::Element>
__global__ void __launch_bounds__(kThreads, 2)
    mix_rows(Attention in, const T* weights, const P* rows, P* out) {
  constexpr int kAtOnce = 8;  // the rows whose loads are in flight
  __shared__ Pack<float, kGroup> tile[kLanes];
  __shared__ bool wanted[kLanes];
  const int64_t outer = kTransposed ? in.steps : in.queries;
  const int64_t inner = kTransposed ? in.queries : in.steps;
  const int64_t groups = ceil_div(outer, kGroup), packs = in.value_width / P::kSize;
  const Cell cell = cell_in_grid(packs);
  const int64_t b = cell.row / groups, first = cell.row % groups * kGroup;

  float sums[kGroup][P::kSize] = {};
  for (int64_t start = 0; start < inner; start += kLanes) {
    const int64_t i = first + warp(), j = start + lane();
    const int64_t q = kTransposed ? j : i, t = kTransposed ? i : j;
    __syncthreads();
    const bool exists = i < outer && j < inner;
    tile[lane()].set(warp(), exists ? load(weights, (b * in.queries + q) * in.steps + t) : 0.f);
    if (warp() == 0) wanted[lane()] = kTransposed ? j < inner : attends(in, b, j);
    __syncthreads();
    if (cell.column >= packs) continue;

    const P* column = rows + (b * inner + start) * packs + cell.column;
    for (int k = 0; k < kLanes && start + k < inner; k += kAtOnce) {
      P x[kAtOnce] = {};
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        if (wanted[k + r]) x[r] = column[(k + r) * packs];
      }
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        const Pack<float, kGroup> weight = tile[k + r];
#pragma unroll
        for (int g = 0; g < kGroup; ++g) {
#pragma unroll
          for (int c = 0; c < P::kSize; ++c) sums[g][c] += weight[g] * x[r][c];
        }
      }
    }
  }
#pragma unroll
  for (int g = 0; g < kGroup; ++g) {
    if (first + g >= outer || cell.column >= packs) continue;
    const bool masked = kTransposed && !attends(in, b, first + g);
    P result = {};
#pragma unroll
    for (int c = 0; c < P::kSize; ++c) result.set(c, T(masked ? 0.f : sums[g][c]));
    out[(b * outer + first + g) * packs + cell.column] = result;
  }
}

// With the hardware's tanh, the next kernel needs many warps to hide its wait for each query.
template <class T>
constexpr int kResidentBlocks = std::is_same_v<T, __nv_bfloat16> ? 4 : 3;

// A thread has one column of one sentence. kKeys of its keys stay in registers as the queries pass,
// and the scores' gradients come through shared memory, for kPassing queries at a time.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    tanh_backward(Attention in, const T* query, const T* keys, float* grad_query, T* grad_keys,
                  float* v_shares) {
  constexpr int kKeys = 12, kPassing = 64;
  using Four = Pack<float, 4>;
  __shared__ Four grad_scores[kPassing][kKeys / 4];
  const Cell cell = cell_in_grid(in.width);
  const bool exists = cell.column < in.width;
  const int b = cell.row, column = cell.column;
  const auto at_query = [&](int q) { return (b * in.queries + q) * in.width + column; };
  const auto at_key = [&](int t) { return (b * in.steps + t) * in.width + column; };
  const float v = exists ? load(static_cast<const T*>(in.v), column) : 0.f;
  for (int q = 0; exists && q < in.queries; ++q) grad_query[at_query(q)] = 0;

  float to_v = 0;
  for (int first = 0; first < in.steps; first += kKeys) {
    const unsigned seen = attended_steps<kKeys>(in, b, first);
    float key[kKeys], to_keys[kKeys] = {};
#pragma unroll
    for (int k = 0; k < kKeys; ++k) {
      key[k] = exists && seen >> k & 1 ? load(keys, at_key(first + k)) : 0.f;
    }
    for (int start = 0; seen && start < in.queries; start += kPassing) {
      const int count = in.queries - start < kPassing ? in.queries - start : kPassing;
      __syncthreads();
#pragma unroll 1
      for (int i = threadIdx.x; i < count * kKeys; i += kThreads) {
        const int q = i / kKeys, k = i % kKeys;
        const int64_t at = (b * in.queries + start + q) * in.steps + first + k;
        grad_scores[q][k / 4].set(k % 4, seen >> k & 1 ? in.scores[at] : 0.f);
      }
      __syncthreads();

      for (int q = 0; exists && q < count; ++q) {
        const int64_t at = at_query(start + q);
        const float own = load(query, at), earlier = grad_query[at];
        float to_query = 0, share = 0;
#pragma unroll
        for (int k = 0; k < kKeys; k += 4) {
          if (!(seen >> k & 0xf)) continue;
          const Four grad = grad_scores[q][k / 4];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const float hidden = tanh_for<T>(own + key[k + i]);
            const float product = grad[i] * hidden, to_sum = grad[i] - product * hidden;
            share += product;
            to_query += to_sum;
            to_keys[k + i] += to_sum;
          }
        }
        to_v += share;
        grad_query[at] = earlier + to_query * v;
      }
    }
#pragma unroll
    for (int k = 0; k < kKeys; ++k) {
      if (!exists || !grad_keys || first + k >= in.steps) continue;
      store(grad_keys, at_key(first + k), seen >> k & 1 ? to_keys[k] * v : 0.f);
    }
  }
  if (exists && v_shares) v_shares[b * in.width + column] = to_v;
}

template <bool kAdditive>
void pair(Queue queue, const Attention& in, const void* left, const void* right, int64_t width) {
  const int64_t tiles = ceil_div(in.queries, kTileQueries) * ceil_div(in.steps, kTileSteps);
  with_pack<8>(queue, {width}, {left, right, in.v}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t blocks = ceil_div(in.batch * tiles, kWarps);
    launch(queue, pair_rows<P, kAdditive>, blocks, in, left, right, width / P::kSize);
  });
}

template <bool kTransposed>
void mix(Queue queue, const Attention& in, const void* weights, const void* rows, void* out) {
  const int64_t groups = ceil_div(kTransposed ? in.steps : in.queries, kGroup);
  with_pack<4>(queue, {in.value_width}, {rows, out}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t blocks = blocks_for_cells(in.batch * groups, in.value_width / P::kSize);
    launch(queue, mix_rows<P, kTransposed>, blocks, in, weights, rows, out);
  });
}

int64_t blocks_for_queries(const Attention& in) { return ceil_div(in.batch * in.queries, kWarps); }

}  // namespace

void scores_forward(Queue queue, const Attention& in) {
  pair<true>(queue, in, in.query, in.keys, in.width);
}

void scores_backward(Queue queue, const Attention& in, float* grad_query, void* grad_keys,
                     float* v_shares) {
  with_dtype(queue, [&](auto t) {
    launch(queue, tanh_backward<decltype(t)>, blocks_for_cells(in.batch, in.width), in, in.query,
           in.keys, grad_query, grad_keys, v_shares);
  });
}

void attention_forward(Queue queue, const Attention& in, void* context, void* weights) {
  if (few_queries::serves_forward(in)) return few_queries::forward(queue, in, context, weights);
  scores_forward(queue, in);
  with_dtype(queue, [&](auto t) {
    launch(queue, softmax<decltype(t)>, blocks_for_queries(in), in, weights);
  });
  mix<false>(queue, in, weights, in.values, context);
}

void attention_backward(Queue queue, const Attention& in, const void* weights,
                        const AttentionGradients& grad) {
  if (few_queries::serves_backward(in, grad))
    return few_queries::backward(queue, in, weights, grad);
  pair<false>(queue, in, grad.context, in.values, in.value_width);
  with_dtype(queue, [&](auto t) {
    launch(queue, softmax_backward<decltype(t)>, blocks_for_queries(in), in, weights, grad.weights);
  });
  scores_backward(queue, in, grad.query, grad.keys, grad.v_shares);
  if (grad.values) mix<true>(queue, in, weights, grad.context, grad.values);
}

}  // namespace cover_fast::cuda

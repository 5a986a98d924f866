// Additive attention without the [batch, queries, steps, width] tensor of tanh(query + key): each
// vector of it is made in a register, used and dropped, and made again in the backward pass.
//
//     tanh(q + k) = 1 - 2 / (1 + exp(2q) exp(2k))
//
// so with the exponentials taken once a row, a pair of rows costs a multiply-add and a division an
// element. Masked positions are left out from the start.
#pragma once

#include "functions.h"
#include "thin_products.h"

namespace cover_fast::cpu::COVER_FAST_ISA::attention {

// A query or a key, or a slice of one.
struct Row {
  const float* raw;
  const float* exps;  // exp(2 raw), in whole vectors
  float magnitude;    // the largest of |raw|
};

inline Row exponentiate(const float* raw, int64_t size, float* exps) {
  Vec magnitude{};
  for_each_vector(size, [&](int64_t i, auto lanes) {
    const Vec x = load(raw + i, lanes);
    magnitude = at_least(magnitude, abs(x));
    store(exps + i, exp_within_limit(x + x));
  });
  return {raw, exps, max(magnitude)};
}

// Calls body(offset, lanes, tanh(q + k)) along two rows.
template <class Body>
[[gnu::always_inline]] inline void for_each_tanh(Row q, Row k, int64_t size, const Body& body) {
  // Above this range a factor overflows, and below it the subtraction cancels too many digits.
  const float magnitude = std::max(q.magnitude, k.magnitude);
  if (magnitude <= kExpLimit / 2 && magnitude >= 1.f / 16) {
    for_each_vector(size, [&](int64_t i, auto lanes) {
      body(i, lanes, 1.f - 2.f / (load(q.exps + i) * load(k.exps + i) + 1.f));
    });
  } else {
    for_each_vector(size, [&](int64_t i, auto lanes) {
      body(i, lanes, tanh(load(q.raw + i, lanes) + load(k.raw + i, lanes)));
    });
  }
}

inline float score(Row q, Row k, const float* v, int64_t width) {
  Vec even{}, odd{};  // two sums in turn, so that neither waits for its last addition
  for_each_tanh(q, k, width, [&](int64_t i, auto lanes, Vec hidden) {
    const Vec next = even + load(v + i, lanes) * hidden;
    even = odd;
    odd = next;
  });
  return sum(even + odd);
}

inline void softmax(float* scores, int64_t size) {
  float most = -std::numeric_limits<float>::infinity(), total = 0;
  for (int64_t i = 0; i < size; ++i) most = std::max(most, scores[i]);
  for_each_vector(size, [&](int64_t i, auto lanes) {
    store(scores + i, exp(load(scores + i, lanes) - most), lanes);
  });
  for (int64_t i = 0; i < size; ++i) total += scores[i];
  for (int64_t i = 0; i < size; ++i) scores[i] /= total;
}

inline bool attends(const AttentionInputs& in, int64_t b, int64_t t) {
  return !in.mask || in.mask[b * in.steps + t];
}

inline std::vector<int64_t> attended_steps(const AttentionInputs& in, int64_t b) {
  std::vector<int64_t> steps;
  for (int64_t t = 0; t < in.steps; ++t) {
    if (attends(in, b, t)) steps.push_back(t);
  }
  return steps;
}

// Some queries of sentence b. `exps` has room for count + 1 rows.
struct Block {
  int64_t b, first, count;
  float* exps;
};

// Writes `scores` [count, steps.size()].
inline void score_block(const AttentionInputs& in, const Block& block,
                        const std::vector<int64_t>& steps, float* scores) {
  const auto [b, first, count, exps] = block;
  const int64_t seen = steps.size(), width = in.width, stride = round_up(width, kLanes);
  const int64_t row = b * in.queries + first;
  std::vector<Row> queries(count);
  for (int64_t q = 0; q < count; ++q) {
    queries[q] = exponentiate(in.query + (row + q) * width, width, exps + (q + 1) * stride);
  }
  for (int64_t s = 0; s < seen; ++s) {
    const Row key = exponentiate(in.keys + (b * in.steps + steps[s]) * width, width, exps);
    for (int64_t q = 0; q < count; ++q) scores[q * seen + s] = score(queries[q], key, in.v, width);
  }
}

inline void attend_block(const AttentionForward& in, const Block& block) {
  const std::vector<int64_t> steps = attended_steps(in, block.b);
  const int64_t seen = steps.size(), row = block.b * in.queries + block.first;
  std::vector<float> scores(block.count * seen);
  score_block(in, block, steps, scores.data());

  float* weights = in.weights + row * in.steps;
  std::fill_n(weights, block.count * in.steps, 0);
  for (int64_t q = 0; q < block.count; ++q) {
    softmax(scores.data() + q * seen, seen);
    for (int64_t s = 0; s < seen; ++s) weights[q * in.steps + steps[s]] = scores[q * seen + s];
  }
  mix_rows(
      dense(scores.data(), block.count, seen), in.value_width,
      [&](int64_t s) { return in.values + (block.b * in.steps + steps[s]) * in.value_width; },
      [&](int64_t q) { return in.context + (row + q) * in.value_width; });
}

// A sentence's queries share its keys' exponentials, so they are split only to stay in cache or to
// give every thread some.
template <class Body>
void for_each_block(const AttentionInputs& in, const Body& body) {
  if (in.batch == 0 || in.queries == 0) return;
  constexpr int64_t kQueriesInCache = 64;
  const int64_t wanted =
      std::max(ceil_div(in.queries, kQueriesInCache), ceil_div(thread_count(), in.batch));
  const int64_t size = ceil_div(in.queries, wanted), blocks = ceil_div(in.queries, size);
  parallel_for(in.batch * blocks, size * in.steps * in.width, [&](int64_t begin, int64_t end) {
    const Scratch exps((size + 1) * round_up(in.width, kLanes));
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * size;
      body(Block{task / blocks, first, std::min(size, in.queries - first), exps.data()});
    }
  });
}

inline void forward(const AttentionForward& in) {
  for_each_block(in, [&](const Block& block) { attend_block(in, block); });
}

inline void scores_forward(const AttentionInputs& in, float* scores) {
  const std::vector<int64_t> steps = attended_steps(in, 0);
  for_each_block(in, [&](const Block& block) {
    score_block(in, block, steps, scores + (block.b * in.queries + block.first) * in.steps);
  });
}

// Back through the weighted sum and the softmax of sentence b. Writes its grad_values, and its
// scores' gradient as [queries, attended steps].
inline void backward_to_scores(const AttentionBackward& in, int64_t b, float* grad_scores) {
  const std::vector<int64_t> steps = attended_steps(in, b);
  const int64_t seen = steps.size(), width = in.value_width;
  const auto grad_context = [&](int64_t q) {
    return in.grad_context + (b * in.queries + q) * width;
  };
  const auto value_row = [&](int64_t t) { return (b * in.steps + t) * width; };

  std::vector<float> weights(in.queries * seen);
  for (int64_t q = 0; q < in.queries; ++q) {
    for (int64_t s = 0; s < seen; ++s) {
      const int64_t at = (b * in.queries + q) * in.steps + steps[s];
      weights[q * seen + s] = in.weights[at];
      grad_scores[q * seen + s] = in.grad_weights[at];
    }
  }
  add_dot_products(
      in.queries, seen, width, grad_context,
      [&](int64_t s) { return in.values + value_row(steps[s]); }, grad_scores, seen);
  for (int64_t row = 0; row < in.queries * seen; row += seen) {
    double mean = 0;
    for (int64_t i = row; i < row + seen; ++i) mean += double{weights[i]} * grad_scores[i];
    for (int64_t i = row; i < row + seen; ++i)
      grad_scores[i] = weights[i] * (grad_scores[i] - mean);
  }

  if (!in.grad_values) return;
  for (int64_t t = 0; t < in.steps; ++t) {
    if (!attends(in, b, t)) std::fill_n(in.grad_values + value_row(t), width, 0);
  }
  mix_rows(dense(weights.data(), in.queries, seen).transposed(), width, grad_context,
           [&](int64_t s) { return in.grad_values + value_row(steps[s]); });
}

// Columns are independent from the scores back, so they are taken in slices that stay in cache.
constexpr int64_t kSlice = 256;

// Back through tanh, for sentence b and the slice of columns at `first`. `space` has room for two
// slices a query. `grad_v` is this sentence's share.
inline void backward_slice(const ScoresBackward& in, int64_t b, int64_t first, float* space,
                           float* grad_v) {
  const float* grad_scores = in.grad_scores + b * in.queries * in.steps;
  const int64_t size = std::min(kSlice, in.width - first), seen = attended_steps(in, b).size();
  const auto query_row = [&](int64_t q) { return (b * in.queries + q) * in.width + first; };
  const auto scale_by_v = [&](const float* sums, float* out) {
    for (int64_t i = 0; i < size; ++i) out[i] = sums[i] * in.v[first + i];
  };

  float* query_sums = space + in.queries * kSlice;
  std::fill_n(query_sums, in.queries * kSlice, 0);
  std::vector<Row> queries(in.queries);
  for (int64_t q = 0; q < in.queries; ++q) {
    queries[q] = exponentiate(in.query + query_row(q), size, space + q * kSlice);
  }

  for (int64_t t = 0, s = 0; t < in.steps; ++t) {
    const int64_t key_row = (b * in.steps + t) * in.width + first;
    if (!attends(in, b, t)) {
      if (in.grad_keys) std::fill_n(in.grad_keys + key_row, size, 0);
      continue;
    }
    alignas(Vec) float exps[kSlice], key_sums[kSlice] = {}, v_sums[kSlice] = {};
    const Row key = exponentiate(in.keys + key_row, size, exps);
    for (int64_t q = 0; q < in.queries; ++q) {
      const float grad = grad_scores[q * seen + s];
      float* sums = query_sums + q * kSlice;
      for_each_tanh(queries[q], key, size, [&](int64_t i, auto, Vec hidden) {
        const Vec to_v = grad * hidden, to_sum = grad - to_v * hidden;
        store(v_sums + i, load(v_sums + i) + to_v);
        store(key_sums + i, load(key_sums + i) + to_sum);
        store(sums + i, load(sums + i) + to_sum);
      });
    }
    ++s;
    if (!in.grad_keys) continue;
    scale_by_v(key_sums, in.grad_keys + key_row);
    for (int64_t i = 0; i < size; ++i) grad_v[first + i] += v_sums[i];
  }
  for (int64_t q = 0; q < in.queries; ++q) {
    scale_by_v(query_sums + q * kSlice, in.grad_query + query_row(q));
  }
}

inline void scores_backward(const ScoresBackward& in) {
  const int64_t pairs = in.queries * in.steps, slices = ceil_div(in.width, kSlice);
  std::vector<float> shares(in.batch * in.width);
  parallel_for(in.batch * slices, pairs * kSlice, [&](int64_t begin, int64_t end) {
    const Scratch space(2 * in.queries * kSlice);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t b = task / slices;
      backward_slice(in, b, task % slices * kSlice, space.data(), shares.data() + b * in.width);
    }
  });

  if (!in.grad_v) return;
  // Summed in one order, whatever the threads did.
  std::vector<double> totals(in.width);
  for (int64_t b = 0; b < in.batch; ++b) {
    for (int64_t i = 0; i < in.width; ++i) totals[i] += shares[b * in.width + i];
  }
  std::copy(totals.begin(), totals.end(), in.grad_v);
}

inline void backward(const AttentionBackward& in) {
  const int64_t pairs = in.queries * in.steps;
  const Scratch grad_scores(in.batch * pairs);
  parallel_for(in.batch, pairs * in.value_width, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) backward_to_scores(in, b, grad_scores.data() + b * pairs);
  });
  scores_backward({in, grad_scores.data(), in.grad_query, in.grad_keys, in.grad_v});
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::attention

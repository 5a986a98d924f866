// The parts of a decoder step between its products, on the caller's thread.
#pragma once

#include "attention.h"
#include "lstm.h"

namespace cover_fast::cpu::COVER_FAST_ISA::decoding {

inline void add(float* row, const float* more, int64_t size) {
  if (!more) return;
  for_each_vector(size, [&](int64_t i, auto lanes) {
    store(row + i, load(row + i, lanes) + load(more + i, lanes), lanes);
  });
}

inline void cell(int64_t size, float* sums, const float* more, const float* previous_c, float* h,
                 float* c) {
  add(sums, more, 4 * size);
  lstm::forward_row(size, sums, previous_c, h, c);
}

inline void tanh_row(float* row, const float* more, int64_t size) {
  add(row, more, size);
  for_each_vector(
      size, [&](int64_t i, auto lanes) { store(row + i, tanh(load(row + i, lanes)), lanes); });
}

inline float prepare_key(const float* key, int64_t width, float* exps) {
  return attention::exponentiate(key, width, exps).magnitude;
}

inline void attend(const BeamAttention& in) {
  const int64_t stride = round_up(in.width, kWidestVector);
  for (int64_t q = 0; q < in.queries; ++q) {
    const auto query = attention::exponentiate(in.query + q * in.width, in.width, in.scratch);
    float* weights = in.weights + q * in.max_steps;
    for (int64_t t = 0; t < in.steps; ++t) {
      const attention::Row key{in.keys + t * in.width, in.exps + t * stride, in.magnitudes[t]};
      weights[t] = attention::score(query, key, in.v, in.width);
    }
    attention::softmax(weights, in.steps);
  }
  mix_rows(
      Matrix{in.weights, in.queries, in.steps, in.max_steps, 1}, in.value_width,
      [&](int64_t t) { return in.values + t * in.value_width; },
      [&](int64_t q) { return in.context + q * in.value_width; });
}

inline float tally(float* logits, int64_t size, LogSumExp& total) {
  constexpr float kNothing = -std::numeric_limits<float>::infinity();
  const int64_t whole = round_up(size, kLanes);
  std::fill(logits + size, logits + whole, kNothing);
  Vec most = splat(kNothing), sums{};
  for (int64_t i = 0; i < whole; i += kLanes) most = at_least(most, load(logits + i));
  const float highest = max(most), shift = std::max(highest, total.shift);
  for (int64_t i = 0; i < whole; i += kLanes) {
    // What lies below the limit adds nothing to a sum that is at least 1.
    sums += exp_within_limit(at_least(load(logits + i) - shift, splat(-kExpLimit)));
  }
  if (shift > total.shift) total.sum *= exp(splat(total.shift - shift))[0];
  total = {shift, total.sum + sum(sums)};
  return highest;
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::decoding

// The parts of a decoder step between its products, on the caller's thread.
#pragma once

#include "attention.h"
#include "cells.h"

namespace cover_fast::cpu::COVER_FAST_ISA::decoding {

template <class Lanes>
[[gnu::always_inline]] inline Vec load_sums(Sums sums, int64_t i, Lanes lanes) {
  Vec x = load(sums.first + i, lanes);
  if (sums.second) x += load(sums.second + i, lanes);
  if (sums.third) x += load(sums.third + i, lanes);
  return x;
}

inline void lstm_cell(Sums sums, int64_t size, const float* previous_c, float* h, float* c) {
  for_each_vector(size, [&](int64_t i, auto lanes) {
    Vec gates[4], state[2] = {Vec{}, load(previous_c + i, lanes)}, unused[5];
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) gates[g] = load_sums(sums, g * size + i, lanes);
    Lstm::forward(gates, state, unused);
    store(h + i, state[0], lanes);
    store(c + i, state[1], lanes);
  });
}

template <bool kAdd>
void activate(Sums sums, int64_t size, Activation activation, float* out) {
  for_each_vector(size, [&](int64_t i, auto lanes) {
    const Vec x = load_sums(sums, i, lanes);
    const Vec y = activation == Activation::kRelu   ? at_least(x, Vec{})
                  : activation == Activation::kTanh ? tanh(x)
                                                    : sigmoid(x);
    store(out + i, kAdd ? load(out + i, lanes) + y : y, lanes);
  });
}

inline float prepare_key(const float* key, int64_t width, float* exps) {
  return attention::exponentiate(key, width, exps).magnitude;
}

inline void attend(const QueryAttention& in) {
  const int64_t stride = round_up(in.width, kWidestVector);
  const auto query = attention::exponentiate(in.query, in.width, in.scratch);
  for (int64_t t = 0; t < in.steps; ++t) {
    const attention::Row key{in.keys + t * in.width, in.exps + t * stride, in.magnitudes[t]};
    in.weights[t] = attention::score(query, key, in.v, in.width);
  }
  attention::softmax(in.weights, in.steps);
}

inline void attend_by_dots(const Matrix& queries, const Matrix& keys, Target weights) {
  for (int64_t i = 0; i < queries.rows; ++i) std::fill_n(weights.at(i, 0).data, keys.rows, 0);
  add_dot_products(
      queries.rows, keys.rows, keys.columns,
      [&](int64_t i) { return queries.data + i * queries.row_stride; },
      [&](int64_t t) { return keys.data + t * keys.row_stride; }, weights.data, weights.stride);
  for (int64_t i = 0; i < queries.rows; ++i) attention::softmax(weights.at(i, 0).data, keys.rows);
}

inline void mix(const Matrix& weights, const Matrix& values, Target out) {
  mix_rows(
      weights, values.columns, [&](int64_t t) { return values.data + t * values.row_stride; },
      [&](int64_t i) { return out.at(i, 0).data; });
}

inline void find_maxima(float* values, int64_t size, Maxima& maxima) {
  constexpr float kNothing = -std::numeric_limits<float>::infinity();
  const int64_t whole = round_up(size, kWidestVector);
  std::fill(values + size, values + whole, kNothing);
  Vec highest = splat(kNothing);
  for (int lane = 0; lane < kWidestVector; lane += kLanes) {
    Vec most = splat(kNothing);
    for (int64_t i = lane; i < whole; i += kWidestVector) most = at_least(most, load(values + i));
    store(maxima.lanes + lane, most);
    highest = at_least(highest, most);
  }
  maxima.highest = max(highest);
}

// What lies below the limit adds nothing to a sum that is at least 1.
inline Vec exp_of_negative(Vec x) { return exp_within_limit(at_least(x, splat(-kExpLimit))); }

inline LogSumExp log_sum_exp(const float* logits, int64_t size, float highest) {
  const float shift = std::max(highest, std::numeric_limits<float>::lowest());
  Vec sums{};
  for (int64_t i = 0; i < size; i += kLanes) sums += exp_of_negative(load(logits + i) - shift);
  return {shift, sum(sums)};
}

inline void add_exps(const float* logits, int64_t size, float shift, float* sums) {
  for (int64_t i = 0; i < size; i += kLanes) {
    store(sums + i, load(sums + i) + exp_of_negative(load(logits + i) - shift));
  }
}

constexpr DecodingKernels kKernels = {
    lstm_cell, activate<false>, activate<true>, prepare_key, attend, attend_by_dots,
    mix,       find_maxima,     log_sum_exp,    add_exps};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::decoding

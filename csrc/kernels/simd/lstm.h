// The elementwise part of an LSTM step, in one pass. Gates are in torch's order: input, forget,
// candidate, output.
#pragma once

#include "functions.h"

namespace cover_fast::cpu::COVER_FAST_ISA::lstm {

inline Vec next_c(const Vec (&gate)[4], Vec previous_c) {
  return gate[1] * previous_c + gate[0] * gate[2];
}

struct State {
  Vec h, c;
};

// The gates' sums are overwritten with their activations.
[[gnu::always_inline]] inline State cell(Vec (&gate)[4], Vec previous_c) {
  COVER_FAST_UNROLL
  for (int g = 0; g < 4; ++g) gate[g] = g == 2 ? tanh(gate[g]) : sigmoid(gate[g]);
  const Vec c = next_c(gate, previous_c);
  return {gate[3] * tanh(c), c};
}

// Gives the gradients of the gates' sums, and turns that of c into that of previous_c.
[[gnu::always_inline]] inline void cell_backward(const Vec (&gate)[4], Vec previous_c, Vec tanh_c,
                                                 Vec grad_h, Vec& grad_c, Vec (&grads)[4]) {
  const auto [input, forget, candidate, output] = gate;
  grad_c += grad_h * output * (1.f - tanh_c * tanh_c);
  grads[0] = grad_c * candidate * input * (1.f - input);
  grads[1] = grad_c * previous_c * forget * (1.f - forget);
  grads[2] = grad_c * input * (1.f - candidate * candidate);
  grads[3] = grad_h * tanh_c * output * (1.f - output);
  grad_c *= forget;
}

// One row. The gates' sums are overwritten with their activations.
inline void forward_row(int64_t size, float* gates, const float* previous_c, float* h, float* c) {
  for_each_vector(size, [&](int64_t j, auto lanes) {
    Vec gate[4];
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) gate[g] = load(gates + g * size + j, lanes);
    const State next = cell(gate, load(previous_c + j, lanes));
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) store(gates + g * size + j, gate[g], lanes);
    store(c + j, next.c, lanes);
    store(h + j, next.h, lanes);
  });
}

// sigmoid(gate) tanh(x), in one division. Past the limit both lie within 1e-13 of their ends.
[[gnu::always_inline]] inline Vec gated_tanh(Vec gate, Vec x) {
  constexpr float kLimit = 30;
  const auto [power, fraction] = split_exp(clamp_exponent(x + x, kLimit));
  const Vec expm1 = power * fraction + (power - 1.f);
  return expm1 / ((expm1 + 2.f) * (1.f + exp_within_limit(clamp_exponent(-gate, kLimit))));
}

// The cell where no gate is kept for a backward pass. It takes two passes, since the processor can
// overlap short rounds but not long ones.
[[gnu::flatten]] inline void advance_blocks(const float* sums, int64_t units, float* c, float* h) {
  const auto gate = [&](int g, int64_t j) {
    return load(sums + j / kUnits * kWidestPanel + g * kUnits + j % kUnits);
  };
  for_each_vector(units, [&](int64_t j, auto lanes) {
    const Vec kept = sigmoid(gate(1, j)) * load(c + j, lanes);
    store(c + j, kept + gated_tanh(gate(0, j), gate(2, j)), lanes);
  });
  for_each_vector(units, [&](int64_t j, auto lanes) {
    store(h + j, gated_tanh(gate(3, j), load(c + j, lanes)), lanes);
  });
}

inline void forward(const CellForward& cell) {
  const int64_t size = cell.size;
  parallel_for(cell.rows, 8 * size, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      forward_row(size, cell.gates + 4 * r * size, cell.previous_c + r * size, cell.h + r * size,
                  cell.c + r * size);
    }
  });
}

inline void backward(const CellBackward& cell) {
  const int64_t size = cell.size;
  parallel_for(cell.rows, 8 * size, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      for_each_vector(size, [&](int64_t j, auto lanes) {
        const auto row = [&](const float* data) { return load(data + r * size + j, lanes); };
        const auto gate = [&](int g) { return load(cell.gates + (4 * r + g) * size + j, lanes); };
        Vec grad_c = row(cell.grad_c), grads[4];
        cell_backward({gate(0), gate(1), gate(2), gate(3)}, row(cell.previous_c), tanh(row(cell.c)),
                      row(cell.grad_h), grad_c, grads);
        for (int g = 0; g < 4; ++g)
          store(cell.grad_gates + (4 * r + g) * size + j, grads[g], lanes);
        store(cell.grad_c + r * size + j, grad_c, lanes);
      });
    }
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::lstm

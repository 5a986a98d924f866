// The elementwise part of an LSTM step, in one pass. Gates are in torch's order: input, forget,
// candidate, output.
#pragma once

#include "functions.h"

namespace cover_fast::cpu::COVER_FAST_ISA::lstm {

// One row. The gates' sums are overwritten with their activations.
inline void forward_row(int64_t size, float* gates, const float* previous_c, float* h, float* c) {
  for_each_vector(size, [&](int64_t j, auto lanes) {
    Vec gate[4];
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) {
      const Vec sums = load(gates + g * size + j, lanes);
      gate[g] = g == 2 ? tanh(sums) : sigmoid(sums);
      store(gates + g * size + j, gate[g], lanes);
    }
    const auto [input, forget, candidate, output] = gate;
    const Vec cell = forget * load(previous_c + j, lanes) + input * candidate;
    store(c + j, cell, lanes);
    store(h + j, output * tanh(cell), lanes);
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
        const Vec input = gate(0), forget = gate(1), candidate = gate(2), output = gate(3);
        const Vec tanh_c = tanh(row(cell.c)), grad_h = row(cell.grad_h);
        const Vec grad_c = row(cell.grad_c) + grad_h * output * (1.f - tanh_c * tanh_c);
        const Vec grads[4] = {grad_c * candidate * input * (1.f - input),
                              grad_c * row(cell.previous_c) * forget * (1.f - forget),
                              grad_c * input * (1.f - candidate * candidate),
                              grad_h * tanh_c * output * (1.f - output)};
        for (int g = 0; g < 4; ++g)
          store(cell.grad_gates + (4 * r + g) * size + j, grads[g], lanes);
        store(cell.grad_c + r * size + j, grad_c * forget, lanes);
      });
    }
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::lstm

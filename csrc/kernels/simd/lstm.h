// The elementwise part of one LSTM step, for a decoder that takes its products by itself.
#pragma once

#include "cells.h"

namespace cover_fast::cpu::COVER_FAST_ISA::lstm {

// Calls body(row, unit, lanes) along all rows.
template <class Body>
void for_each_unit(int64_t rows, int64_t size, const Body& body) {
  parallel_for(rows, 8 * size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for_each_vector(size, [&](int64_t j, auto lanes) { body(row, j, lanes); });
    }
  });
}

inline void forward(const CellForward& cell) {
  const int64_t size = cell.size;
  for_each_unit(cell.rows, size, [&](int64_t row, int64_t j, auto lanes) {
    float* gates = cell.gates + 4 * row * size + j;
    const int64_t at = row * size + j;
    Vec terms[4], state[2] = {Vec{}, load(cell.previous_c + at, lanes)}, saved[5];
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) terms[g] = load(gates + g * size, lanes);
    Lstm::forward(terms, state, saved);
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) store(gates + g * size, saved[g], lanes);
    store(cell.c + at, state[1], lanes);
    store(cell.h + at, state[0], lanes);
  });
}

inline void backward(const CellBackward& cell) {
  const int64_t size = cell.size;
  for_each_unit(cell.rows, size, [&](int64_t row, int64_t j, auto lanes) {
    const int64_t at = row * size + j, first_gate = 4 * row * size + j;
    Vec saved[5], grads[4];
    Vec grad_state[2] = {load(cell.grad_h + at, lanes), load(cell.grad_c + at, lanes)};
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) saved[g] = load(cell.gates + first_gate + g * size, lanes);
    saved[4] = load(cell.previous_c + at, lanes);
    Lstm::backward(saved, grad_state, grads);
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) store(cell.grad_gates + first_gate + g * size, grads[g], lanes);
    store(cell.grad_c + at, grad_state[1], lanes);
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::lstm

// The kernels of every cell: the trainable layer's two passes, and a step of the frozen one.
#pragma once

#include "cells.h"
#include "recurrent_layer.h"

namespace cover_fast::cpu::COVER_FAST_ISA::recurrent {

// One state at a time, from the last to h, since the processor can overlap short rounds but not
// long ones.
template <class Cell, int kState = Cell::kShape.states - 1>
[[gnu::flatten]] void advance(const CellStep& step) {
  constexpr int kGates = Cell::kShape.gates, kTerms = Cell::kShape.terms();
  constexpr int kStates = Cell::kShape.states;
  constexpr int64_t kUnits = GateOrder{kGates, 0}.group_units();
  const float* const states[kMaxStates] = {step.previous_h, step.c};
  float* const next = kState ? step.c : step.h;
  for_each_vector(step.units, [&](int64_t j, auto lanes) {
    const int64_t first = j / kUnits * kUnits, units = std::min(kUnits, step.units - first);
    const int64_t column = first * kGates + j - first;
    Vec terms[kTerms], state[kStates];
    COVER_FAST_UNROLL
    for (int t = 0; t < kTerms; ++t) {
      const float* product = t < kGates ? step.input : step.hidden;
      terms[t] = load(product + column + t % kGates * units, lanes);
    }
    COVER_FAST_UNROLL
    for (int s = 0; s < kStates; ++s) state[s] = load(states[s] + j, lanes);
    store(next + j, Cell::template infer<kState>(terms, state), lanes);
  });
  if constexpr (kState > 0) advance<Cell, kState - 1>(step);
}

template <class Cell>
void forward(const RecurrentForward& layer) {
  Forward<Cell>(layer).run();
}

template <class Cell>
void backward(const RecurrentBackward& layer) {
  Backward<Cell>(layer).run();
}

template <class... Cells>
constexpr CellKernels kCells[] = {
    {Cells::kShape, forward<Cells>, backward<Cells>, advance<Cells>}...};

template <class... Cells>
constexpr CellTable table_of(CellList<Cells...>) {
  return {kCells<Cells...>, sizeof...(Cells)};
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::recurrent

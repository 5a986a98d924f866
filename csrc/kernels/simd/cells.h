// The recurrent cells. Each is one step of a vector of units, and knows nothing of time, layers,
// threads or precisions. Gates are in torch's order, and the first state is h.
//
//     kShape
//     forward(terms, state, saved)          advances the state from the pre-activations
//     backward(saved, grad_state, grads)    takes the state's gradient one step back, gives those
//                                           of the pre-activations, and returns the step's h
//     infer<i>(terms, state)                the next state i, given that those after it are new
#pragma once

#include "functions.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct Lstm {
  static constexpr CellShape kShape{4, 2, 5, false};

  static Vec next_c(const Vec (&saved)[5]) {
    const auto [input, forget, candidate, output, previous_c] = saved;
    return forget * previous_c + input * candidate;
  }

  [[gnu::always_inline]] static void forward(const Vec (&terms)[4], Vec (&state)[2],
                                             Vec (&saved)[5]) {
    COVER_FAST_UNROLL
    for (int g = 0; g < 4; ++g) saved[g] = g == 2 ? tanh(terms[g]) : sigmoid(terms[g]);
    saved[4] = state[1];
    state[1] = next_c(saved);
    state[0] = saved[3] * tanh(state[1]);
  }

  [[gnu::always_inline]] static Vec backward(const Vec (&saved)[5], Vec (&grad_state)[2],
                                             Vec (&grads)[4]) {
    const auto [input, forget, candidate, output, previous_c] = saved;
    const Vec tanh_c = tanh(next_c(saved)), grad_h = grad_state[0];
    const Vec grad_c = grad_state[1] + grad_h * output * (1.f - tanh_c * tanh_c);
    grads[0] = grad_c * candidate * input * (1.f - input);
    grads[1] = grad_c * previous_c * forget * (1.f - forget);
    grads[2] = grad_c * input * (1.f - candidate * candidate);
    grads[3] = grad_h * tanh_c * output * (1.f - output);
    grad_state[0] = Vec{};
    grad_state[1] = grad_c * forget;
    return output * tanh_c;
  }

  template <int kState>
  [[gnu::always_inline]] static Vec infer(const Vec (&terms)[4], const Vec (&state)[2]) {
    if (kState == 0) return gated_tanh(terms[3], state[1]);
    const Vec kept = sigmoid(terms[1]) * state[1];
    return kept + gated_tanh(terms[0], terms[2]);
  }
};

template <class... Cells>
struct CellList {};

// In the order of cover_fast/ops/cells.py.
using AllCells = CellList<Lstm>;

}  // namespace cover_fast::cpu::COVER_FAST_ISA

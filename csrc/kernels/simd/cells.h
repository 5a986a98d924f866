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

// The reset gate multiplies the candidate's product with h, and its bias. So the terms are the
// input's reset, update and candidate, and then those of h.
struct Gru {
  static constexpr CellShape kShape{3, 1, 5, true};

  static Vec next_h(const Vec (&saved)[5]) {
    const auto [reset, update, candidate, recalled, previous_h] = saved;
    return candidate + update * (previous_h - candidate);
  }

  [[gnu::always_inline]] static void forward(const Vec (&terms)[6], Vec (&state)[1],
                                             Vec (&saved)[5]) {
    saved[0] = sigmoid(terms[0] + terms[3]);
    saved[1] = sigmoid(terms[1] + terms[4]);
    saved[2] = tanh(terms[2] + saved[0] * terms[5]);
    saved[3] = terms[5];
    saved[4] = state[0];
    state[0] = next_h(saved);
  }

  [[gnu::always_inline]] static Vec backward(const Vec (&saved)[5], Vec (&grad_state)[1],
                                             Vec (&grads)[6]) {
    const auto [reset, update, candidate, recalled, previous_h] = saved;
    const Vec grad_candidate = grad_state[0] * (1.f - update);
    grads[2] = grad_candidate * (1.f - candidate * candidate);
    grads[5] = grads[2] * reset;
    grads[0] = grads[3] = grads[5] * (1.f - reset) * recalled;
    grads[1] = grads[4] = grad_candidate * update * (previous_h - candidate);
    grad_state[0] *= update;
    return next_h(saved);
  }

  template <int>
  [[gnu::always_inline]] static Vec infer(const Vec (&terms)[6], const Vec (&state)[1]) {
    Vec next[1] = {state[0]}, unused[5];
    forward(terms, next, unused);
    return next[0];
  }
};

template <class... Cells>
struct CellList {};

// In the order of cover_fast/ops/cells.py.
using AllCells = CellList<Lstm, Gru>;

}  // namespace cover_fast::cpu::COVER_FAST_ISA

// The steps of Bahdanau's decoder under teacher forcing, forward and backward.
//
// cover_fast/ops/fused_loss/decoder_steps.py has the same loops for every other device. Here they
// cost no call from Python, and where the weights are small, each thread takes its own sentences
// through all steps and never waits for another.
#pragma once

#include <vector>

#include "kernels/kernels.h"

namespace cover_fast::cpu::decoder {

// Tokens are packed into rows: step t of sentence b is row step_rows[t] + b.
struct Inputs {
  int64_t layers, size;
  std::vector<int64_t> step_rows;
  const float *h_0, *c_0;              // [layers, batch, size]
  Matrix query_weight;                 // [memory.width, size]
  std::vector<Matrix> input_weights;   // [4 * size, I]; the first layer's are for the context
  std::vector<Matrix> hidden_weights;  // [4 * size, size]
  AttentionInputs memory;              // of the whole batch, with no query
  const float* dropout;                // [layers - 1, rows, size], or null
  const DenseGemm* gemm;
};

// What the forward pass leaves for the backward pass.
template <class Float>
struct SavedTensors {
  Float* gates;      // [layers, rows, 4 * size]: the sums that are known in, activations out
  Float *h, *c;      // [layers, rows, size]
  Float* queries;    // [rows, memory.width]
  Float* attention;  // [rows, memory.steps]
  Float* contexts;   // [rows, memory.value_width]
};

// All but `gates` come in with what is known of them, and the steps add the rest.
struct Gradients {
  float *gates, *h, *contexts, *h_0, *c_0;
};

void forward(const Inputs&, const SavedTensors<float>&);
void backward(const Inputs&, const SavedTensors<const float>&, const Gradients&);

}  // namespace cover_fast::cpu::decoder

// Recurrent layers and then residual convolutions, for inference on weights that are packed once.
//
// This is the engine's encoder and every frozen layer. It knows only pointers, and runs on the
// `parallel_for` of the module that it is linked into. A sequence's result has the same bits in any
// batch and on any number of threads. Any number of callers can run one stack at once.
#pragma once

#include "layers/recurrence.h"

namespace cover_fast::cpu {

struct StackShape {
  int64_t input_size;  // 0 if the caller brings the first layer's input sums
  int64_t cell, size, recurrent_layers, directions;
  int64_t conv_layers, taps;
  Activation activation;
  bool causal;
  bool scales_input;  // by a factor for each feature, before its product

  int64_t width() const { return directions * size; }
  // How many earlier inputs its convolutions carry from one chunk of a sequence to the next.
  int64_t past_rows() const { return causal ? conv_layers * (taps - 1) : 0; }
};

struct StackCall {
  const Sequences& sequences;
  const float* x;         // [rows, input_size], or null if the next is given
  InputSums given_sums;   // in the order of `by_group`
  float* y;               // [rows, width]; padding is not written
  States states;          // of the first direction of the first layer
  int64_t states_stride;  // from one direction or layer to the next
  Poll poll;
  float* past = nullptr;  // null, or [past_rows, sequences, width], which is advanced in place
  bool starts = true;     // a promise that the past is zero
};

// Its matrices are numbered as in a state dict: weight_ih and weight_hh for each direction of each
// layer, and then the convolutions.
class Stack {
 public:
  // `first` serves the first recurrent layer's input, and `others` all else. `memory` gives that
  // many words, which must outlast the stack.
  Stack(const StackShape& shape, const Kernels& kernels, const Gemm& first, const Gemm& others,
        const std::function<Word*(int64_t words)>& memory);

  int64_t matrices() const { return matrices_.size(); }
  // The shape of a matrix as torch has it, with a convolution's last two axes as one.
  int64_t outputs(int64_t index) const { return matrices_[index].outputs; }
  int64_t depth(int64_t index) const { return matrices_[index].depth; }

  // Asks for each matrix that it has in turn, with its own bias or none.
  void pack(const std::function<Affine(int64_t index)>& matrix) const;
  // Where the caller writes the input's factors, or null if it has none.
  float* input_scales() const { return input_scales_; }
  // Writes a matrix's weights as they were rounded.
  void unpack(int64_t index, float* out) const;

  void run(const StackCall& call) const;

 private:
  int64_t recurrent_matrices() const { return 2 * shape_.recurrent_layers * shape_.directions; }
  // Of the direction whose matrices start at `index`, or null if the cell has its biases merged.
  float* hidden_bias(int64_t index) const;

  const StackShape shape_;
  const Kernels& kernels_;
  const CellKernels& cell_;
  std::vector<Packed> matrices_;
  float* hidden_biases_ = nullptr;
  float* input_scales_ = nullptr;
};

}  // namespace cover_fast::cpu

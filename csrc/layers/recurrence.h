// One LSTM layer on packed weights.
//
// The rows of its matrices stand in blocks, each with all four gates of kUnits units, so a thread
// that has a block's sums can finish those units without waiting for another.
#pragma once

#include "kernels/kernels.h"
#include "layers/packed.h"
#include "layers/sequences.h"

namespace cover_fast::cpu {

// How many sums a layer of `size` units has, once its last block is filled up with zeros.
inline int64_t gate_count(int64_t size) { return 4 * round_up(size, kUnits); }

// The row of nn.LSTM's matrix that stands at `row` of the blocks, or -1 for one that fills them up.
int64_t gate_row(int64_t row, int64_t size);

// From nn.LSTM's order of rows to that of the blocks.
Affine by_block(const Affine& gates);

// For each sequence, a row of h and one of c. They hold the first states, and are given the last.
struct States {
  float *h, *c;
  int64_t stride;
  bool zero;  // a promise that the first h is zero, which saves a product
};

// Gives the input's part of the gates' sums at a row, for all directions, with the biases.
using InputSums = std::function<const float*(int64_t row)>;

struct Direction {
  Packed input, hidden;
  States states;
};

struct Recurrence {
  const Kernels& kernels;
  const Sequences& sequences;
  std::vector<Direction> directions;
  const float* x;         // [rows, input.depth], or null if there are `given_sums`
  const float* x_scales;  // [input.depth] factors of x, or null
  const InputSums& given_sums;
  float* y;  // [rows, directions * size]; padding is not written
  const Poll& poll;

  void run() const;
};

}  // namespace cover_fast::cpu

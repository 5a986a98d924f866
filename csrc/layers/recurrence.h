// One recurrent layer on packed weights, for any cell. The rows of its matrices are in `GateOrder`.
#pragma once

#include "kernels/kernels.h"
#include "layers/packed.h"
#include "layers/sequences.h"

namespace cover_fast::cpu {

// From torch's order of rows to `GateOrder`.
Affine by_group(const Affine& layer, int64_t gates);

// For each sequence, a row of h and any of c. They hold the first states, and are given the last.
struct States {
  float *h, *c;
  int64_t stride;
  bool zero;           // a promise that the first h is zero, which saves a product
  bool large = false;  // whether any first h of any layer `is_large`
};

// Whether values lie beyond -1 and 1, as a cell's own h does not unless its first one did.
bool is_large(const float* values, int64_t count);

// Gives the input's product at a row, for all directions, with the biases.
using InputSums = std::function<const float*(int64_t row)>;

struct Direction {
  Packed input, hidden;
  const float* hidden_bias;  // if the cell splits its products. Otherwise `input` has both biases
  States states;
};

struct Recurrence {
  const CellKernels& cell;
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

// What the kernels of recurrent layers take and give, whatever their cell. The cells themselves
// are in simd/cells.h.
#pragma once

#include <numeric>

#include "kernels/products.h"

namespace cover_fast::cpu {

// A cell has h, and may have c.
constexpr int kMaxStates = 2;

struct CellShape {
  int gates, states;
  int saved;  // how many values of each unit and step the backward pass needs
  // Whether the cell takes the products with the input and with h apart. If not, it takes their
  // sum, and the two biases are merged.
  bool splits_products;

  // Its pre-activations: `gates` for the input's product, and the last `gates` for that of h.
  constexpr int terms() const { return splits_products ? 2 * gates : gates; }
};

// The order of a layer's pre-activations in its products. They come in groups, each with all the
// gates of some units, so a thread that has a group can finish those units without waiting for
// another. A group is whole blocks of kWidestPanel, but the last has only the units that are left.
struct GateOrder {
  int64_t gates, size;

  constexpr int64_t columns() const { return gates * size; }
  constexpr int64_t group_units() const { return kWidestPanel / std::gcd(gates, kWidestPanel); }
  constexpr int64_t group_columns() const { return gates * group_units(); }
  constexpr int64_t groups() const { return ceil_div(size, group_units()); }
  constexpr int64_t units_of(int64_t group) const {
    return std::min(group_units(), size - group * group_units());
  }

  // The row of torch's matrix, which has one gate after another, that stands at this column.
  constexpr int64_t row_at(int64_t column) const {
    const int64_t group = column / group_columns(), place = column % group_columns();
    return place / units_of(group) * size + group * group_units() + place % units_of(group);
  }
};

// One direction of a trainable layer. Tokens are packed into rows as in torch's PackedSequence: the
// sequences stand longest first, and step t of sequence b is row step_rows[t] + b.
struct RecurrentInputs {
  int64_t batch, steps, input_size, size;
  const int64_t* step_rows;  // [steps + 1]; the last is the number of rows
  bool reverse;
  const float* x;          // [rows, input_size]
  const float* weight_ih;  // [gates * size, input_size]
  const float* weight_hh;  // [gates * size, size]
  const float* h_0;        // [batch, size], or null for zeros
  // If given, it takes the products, but for those of steps too few to repay packing the weights.
  const DenseGemm* reduced = nullptr;
};

struct RecurrentForward : RecurrentInputs {
  const float *c_0, *bias_ih, *bias_hh;  // each may be null for zeros
  float* y;                              // [rows, size]
  float* last[kMaxStates];               // [batch, size]
  float* saved;                          // [rows, saved * size] for the backward pass, or null
};

struct RecurrentBackward : RecurrentInputs {
  const float* saved;
  const float *grad_y, *grad_last[kMaxStates];  // each may be null for zeros
  float* grad_first[kMaxStates];                // that of h means nothing without h_0
  float* grad_x;                                // or null
  float *grad_weight_ih, *grad_weight_hh, *grad_bias_ih, *grad_bias_hh;  // or all null
};

// One step of one sequence in inference, for whole groups of its units.
struct CellStep {
  int64_t units;
  const float *input, *hidden;  // products in GateOrder. The first has both, unless they are split
  const float* previous_h;
  float* h;
  float* c;  // advanced in place
};

struct CellKernels {
  CellShape shape;
  void (*forward)(const RecurrentForward&);
  void (*backward)(const RecurrentBackward&);
  void (*advance)(const CellStep&);
};

// In the order of cover_fast/ops/cells.py.
struct CellTable {
  const CellKernels* cells;
  int64_t count;
};
constexpr int64_t kLstm = 0;

}  // namespace cover_fast::cpu

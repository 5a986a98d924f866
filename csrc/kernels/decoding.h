// The kernels for what lies between a decoder step's products. They run on the caller's thread and
// allocate nothing.
#pragma once

#include "activation.h"
#include "kernels/matrix.h"

namespace cover_fast::cpu {

// Stands for the row (first + second) + third. The last two may be null.
struct Sums {
  const float *first, *second = nullptr, *third = nullptr;
};

// One query's attention, over keys that `prepare_key` has seen.
struct QueryAttention {
  int64_t steps, width;
  const float* query;       // [width]
  const float* keys;        // [steps, width]
  const float* exps;        // [steps, width rounded up to kWidestVector]
  const float* magnitudes;  // [steps]
  const float* v;           // [width]
  float* scratch;           // like one row of exps
  float* weights;           // [steps]
};

// Lane i has the highest of the values at i, i + kWidestVector, and so on.
struct Maxima {
  alignas(64) float lanes[kWidestVector];
  float highest;
};

// Stands for shift + log(sum).
struct LogSumExp {
  float shift, sum;
};

struct DecodingKernels {
  void (*lstm_cell)(Sums gates, int64_t size, const float* previous_c, float* h, float* c);
  // out = activation(sums), and out += activation(sums).
  void (*activate)(Sums, int64_t size, Activation, float* out);
  void (*add_activation)(Sums, int64_t size, Activation, float* out);

  // Writes a key's row of `exps`, and returns its magnitude.
  float (*prepare_key)(const float* key, int64_t width, float* exps);
  void (*attend)(const QueryAttention&);
  // Row i of `weights` = softmax(keys query_i), for a few queries.
  void (*attend_by_dots)(const Matrix& queries, const Matrix& keys, Target weights);
  // out = weights values, for a few rows of weights.
  void (*mix)(const Matrix& weights, const Matrix& values, Target out);

  // These three take rows with room for a multiple of kWidestVector, which the first pads.
  void (*find_maxima)(float* values, int64_t size, Maxima&);
  LogSumExp (*log_sum_exp)(const float* logits, int64_t size, float highest);
  // sums += exp(logits - shift)
  void (*add_exps)(const float* logits, int64_t size, float shift, float* sums);
};

}  // namespace cover_fast::cpu

// What the CPU kernels take and give. They know pointers and sizes, not tensors.
//
// Every array is dense and row-major and needs no more than a float's alignment. Outputs overlap
// nothing, and are written whole. Kernels allocate their own scratch space.
#pragma once

#include <cstdint>

#include "activation.h"
#include "kernels/decoding.h"
#include "kernels/matrix.h"
#include "kernels/products.h"
#include "kernels/recurrent.h"

namespace cover_fast::cpu {

struct ConvInputs {
  int64_t batch, steps, channels;
  int64_t taps;            // odd
  const int64_t* lengths;  // [batch], each within 0..steps
  const float* x;          // [batch, steps, channels]; never read past a length
  const float* weight;     // [channels out, channels in, taps]
  // If given, x is not padded but packed, as for a recurrent layer, and `lengths` never increase.
  const int64_t* step_rows = nullptr;
  // A window ends at its position, and no later one changes the result, even by rounding.
  bool causal = false;
  // If given with step_rows, step t of sentence b is row first_rows[b] + step_rows[t].
  const int64_t* first_rows = nullptr;
};

// y = x + activation(conv(x) + bias), and zero past each length.
struct ConvForward : ConvInputs {
  const float* bias;  // [channels]
  Activation activation;
  float* y;      // like x
  float* slope;  // like x, or null: the activation's derivative, for the backward pass
};

struct ConvBackward : ConvInputs {
  const float* slope;
  const float* grad_y;
  float* grad_x;
  float* grad_weight;
  float* grad_bias;
};

struct AttentionInputs {
  int64_t batch, queries, steps, width, value_width;
  const float* query;   // [batch, queries, width]
  const float* keys;    // [batch, steps, width]; never read where masked
  const float* values;  // [batch, steps, value_width]; never read where masked
  const float* v;       // [width]
  const bool* mask;     // [batch, steps], true to attend; or null
};

// weights = softmax(v . tanh(query + keys)), context = weights values.
struct AttentionForward : AttentionInputs {
  float* context;  // [batch, queries, value_width]
  float* weights;  // [batch, queries, steps]
};

struct AttentionBackward : AttentionInputs {
  const float* weights;
  const float* grad_context;
  const float* grad_weights;
  float* grad_query;
  float* grad_keys;  // if null, so are the next two, and only grad_query is written
  float* grad_values;
  float* grad_v;
};

// Back through the scores v . tanh(query + keys) alone. It reads no values.
struct ScoresBackward : AttentionInputs {
  const float*
      grad_scores;  // a sentence has room for [queries, steps], and has only attended steps
  float* grad_query;
  float* grad_keys;  // if null, so is the next
  float* grad_v;
};

struct CellForward {
  int64_t rows, size;
  float* gates;  // [rows, 4 * size]: sums in, activations out
  const float* previous_c;
  float* h;
  float* c;
};

struct CellBackward {
  int64_t rows, size;
  const float* gates;  // activations
  const float* previous_c;
  const float* grad_h;
  float* grad_c;      // that of c in, that of previous_c out
  float* grad_gates;  // of the sums
};

// y = x / (1 - rate) or 0, by a draw that depends only on the seed and the element's index.
struct Dropout {
  int64_t size;
  double rate;  // at least 0, and below 1
  uint64_t seed;
  const float* x;
  float* y;
};

// The loss of each row of the logits sums + bias, with label smoothing.
struct CrossEntropy {
  int64_t rows, size;
  float* sums;             // [rows, size]: the losses' gradients are written over them
  const float* bias;       // [size]
  const int64_t* targets;  // [rows], each below size
  float smoothing;
  float* losses;  // [rows]
};

struct Kernels {
  void (*conv_forward)(const ConvForward&);
  void (*conv_backward)(const ConvBackward&);
  void (*attention_forward)(const AttentionForward&);
  void (*attention_backward)(const AttentionBackward&);
  // The scores [batch, queries, steps] before the softmax, with neither values nor a mask.
  void (*scores_forward)(const AttentionInputs&, float* scores);
  void (*scores_backward)(const ScoresBackward&);
  void (*cell_forward)(const CellForward&);
  void (*cell_backward)(const CellBackward&);
  CellTable recurrent;
  void (*dropout)(const Dropout&);
  void (*cross_entropy)(const CrossEntropy&);
  DenseGemm dense;

  // For the frozen layers and the engine.
  Gemm float32, float16;
  DecodingKernels decoding;
};

// One source, simd/, compiled once for each instruction set.
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace portable {
extern const Kernels kKernels;
}

namespace avx512bf16 {
extern const DenseGemm kGemm;
}
namespace amx {
extern const DenseGemm kGemm;
}

}  // namespace cover_fast::cpu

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

namespace cover_fast::cpu {

struct ConvInputs {
  int64_t batch, steps, channels;
  int64_t taps;            // odd
  const int64_t* lengths;  // [batch], each within 0..steps
  const float* x;          // [batch, steps, channels]; never read past a length
  const float* weight;     // [channels out, channels in, taps]
  // If given, x is not padded but packed, as for the LSTM, and `lengths` never increase.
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
  const float* c;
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

// Products of float matrices that change from call to call, as they do in training.
struct DenseProducts {
  int64_t per_word;  // how many numbers along the depth are packed into a word
  void (*matmul)(const Matrix& a, const Matrix& b, Target);
  // `packed` holds ceil_div(b.rows, per_word) * round_up(b.columns, kWidestPanel) words, for this
  // table's use alone.
  void (*pack)(const Matrix& b, Word* packed);
  void (*matmul_packed)(const Matrix& a, const Word* packed, int64_t columns, Target);
};

// Going forward, an LSTM's sums come in blocks: all four gates of this many units.
constexpr int64_t kUnits = kWidestPanel / 4;

// One direction of an LSTM layer. Tokens are packed into rows as in torch's PackedSequence: the
// sentences stand longest first, and step t of sentence b is row step_rows[t] + b.
struct LstmInputs {
  int64_t batch, steps, input_size, size;
  const int64_t* step_rows;  // [steps + 1]; the last is the number of rows
  bool reverse;
  const float* x;          // [rows, input_size]
  const float* weight_ih;  // [4 * size, input_size]
  const float* weight_hh;  // [4 * size, size]
  const float* h_0;        // [batch, size], or null for zeros
  // If given, it takes the products, but for those of steps too few to repay packing the weights.
  const DenseProducts* narrow = nullptr;
};

struct LstmForward : LstmInputs {
  const float *c_0, *bias_ih, *bias_hh;  // each may be null for zeros
  float* y;                              // [rows, size]
  float *h_n, *c_n;                      // [batch, size]
  // For the backward pass, or both null: the activations [rows, 4 * size], and c before each step.
  float *gates, *previous_c;
};

struct LstmBackward : LstmInputs {
  const float *gates, *previous_c;
  const float *grad_y, *grad_h_n, *grad_c_n;           // each may be null for zeros
  float *grad_h_0, *grad_c_0;                          // the first means nothing without h_0
  float* grad_x;                                       // or null
  float *grad_weight_ih, *grad_weight_hh, *grad_bias;  // or all null
};

struct Kernels {
  void (*conv_forward)(const ConvForward&);
  void (*conv_backward)(const ConvBackward&);
  void (*attention_forward)(const AttentionForward&);
  void (*attention_backward)(const AttentionBackward&);
  void (*cell_forward)(const CellForward&);
  void (*cell_backward)(const CellBackward&);
  void (*lstm_forward)(const LstmForward&);
  void (*lstm_backward)(const LstmBackward&);
  void (*dropout)(const Dropout&);
  void (*cross_entropy)(const CrossEntropy&);
  DenseProducts dense;

  // For the frozen layers and the engine.
  Products float32, float16;
  // One sentence's step, from whole blocks of sums. It advances `c` in place.
  void (*advance_blocks)(const float* sums, int64_t units, float* c, float* h);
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
extern const DenseProducts kProducts;
}

}  // namespace cover_fast::cpu

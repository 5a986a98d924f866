// What the CUDA kernels take and give. They know pointers and sizes, not tensors.
//
// Every array is dense and row-major, on the current device, and needs no more than its element's
// alignment. A void pointer has elements of the queue's dtype; arithmetic is in float whatever that
// is. Outputs overlap nothing, and are written whole. A call only queues work on its stream, and
// throws std::runtime_error if it cannot.
#pragma once

#include <cstdint>

#include "activation.h"

namespace cover_fast::cuda {

enum class Dtype { kFloat32, kFloat16, kBfloat16 };

// Where an op's kernels are launched, and for which dtype.
struct Queue {
  Dtype dtype;
  void* stream;
};

constexpr int kRowsToShare = 8;  // positions to each share of a bias's gradient

// A convolution is a product of windows [rows, channels * taps] with the weights as they lie. These
// are the passes on either side of it. Whatever stands past a length is never read.
struct ConvShape {
  int64_t batch, steps, channels, taps;
  int64_t left_padding;    // how many positions of a window lie before its own
  const int64_t* lengths;  // [batch], clamped to 0..steps; or null

  int64_t shares() const { return (batch * steps + kRowsToShare - 1) / kRowsToShare; }
};

void gather_windows(Queue, ConvShape, const void* x, void* windows);
// y = x + activation(sums + bias). `slope`, the activation's derivative, may be null.
void finish_conv(Queue, ConvShape, Activation, const void* x, const float* sums, const void* bias,
                 void* y, void* slope);
// `bias_shares` is [shares, channels], to be summed.
void unfinish_conv(Queue, ConvShape, const void* grad_y, const void* slope, void* grad_sums,
                   float* bias_shares);
void scatter_windows(Queue, ConvShape, const void* grad_y, const float* grad_windows, void* grad_x);

struct Attention {
  int64_t batch, queries, steps, width, value_width;
  const void* query;   // [batch, queries, width]
  const void* keys;    // [batch, steps, width]; never read where masked
  const void* values;  // [batch, steps, value_width]; never read where masked
  const void* v;       // [width]
  const bool* mask;    // [batch, steps], true to attend; or null
  float* scores;       // scratch, [batch, queries, steps]
};

struct AttentionGradients {
  const void* context;  // these two come in
  const void* weights;
  float* query;
  void* keys;  // if null, so are the next two, and only the query's is written
  void* values;
  float* v_shares;  // [batch, width], to be summed
};

void attention_forward(Queue, const Attention&, void* context, void* weights);
void attention_backward(Queue, const Attention&, const void* weights, const AttentionGradients&);
// The scores alone, with neither values nor a mask. The first writes `scores`, and the second reads
// their gradient there.
void scores_forward(Queue, const Attention&);
void scores_backward(Queue, const Attention&, float* grad_query, void* grad_keys, float* v_shares);

// Where a result is written once more, in 16 bits, as the operand of a product under autocast.
struct NarrowCopy {
  Dtype dtype;  // not kFloat32
  void* data;   // or null
};

struct CellForward {
  int64_t rows, size;
  void* gates;  // [rows, 4 * size]: sums in, activations out
  const void* previous_c;
  void* h;
  void* c;
  NarrowCopy reduced_h;
};

struct CellBackward {
  int64_t rows, size;
  const void* gates;  // activations
  const void* previous_c;
  const void* c;
  const void* grad_h;
  void* grad_c;      // that of c in, that of previous_c out
  void* grad_gates;  // of the sums
  NarrowCopy reduced_grad_gates;
};

void cell_forward(Queue, const CellForward&);
void cell_backward(Queue, const CellBackward&);

constexpr int kMaxPlaces = 32;  // a lane for each
constexpr int kChunk = 256;     // logits to a warp

// See advance_beams and Beams in cover_fast/ops/reference.py.
struct BeamStep {
  int64_t batch, places, columns, max_steps, end;
  const float* logits;    // [batch, places, columns]
  const bool* barred;     // [columns] for each row,
  int64_t barred_stride;  // so far apart: `columns`, or 0
  const int64_t* ids;     // [columns]
  const int64_t* limits;
  const float* margin;
  int64_t* free;
  int64_t* steps;  // clamped to the history that there is
  float* best;
  float* totals;
  int64_t* parents;
  int64_t* tokens;
  int64_t* history;
  float* finals;

  int64_t chunks;      // of a row of logits. The rest is scratch:
  float* normalisers;  // [batch, places, chunks]
  float* peaks;        // the same
};

void advance_beams(Queue, const BeamStep&);

}  // namespace cover_fast::cuda

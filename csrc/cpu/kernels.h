// What the CPU kernels take and give. They know pointers and sizes, not tensors.
//
// Every array is dense and row-major and needs no more than a float's alignment. Outputs overlap
// nothing, and are written whole. Kernels allocate their own scratch space.
#pragma once

#include <cstdint>

#include "activation.h"

namespace cover_fast::cpu {

struct ConvInputs {
  int64_t batch, steps, channels;
  int64_t taps;            // odd
  const int64_t* lengths;  // [batch], each within 0..steps
  const float* x;          // [batch, steps, channels]; never read past a length
  const float* weight;     // [channels out, channels in, taps]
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
  float* grad_keys;
  float* grad_values;
  float* grad_v;
};

struct Kernels {
  void (*conv_forward)(const ConvForward&);
  void (*conv_backward)(const ConvBackward&);
  void (*attention_forward)(const AttentionForward&);
  void (*attention_backward)(const AttentionBackward&);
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

}  // namespace cover_fast::cpu

// The kernels of one instruction set. The including file defines COVER_FAST_ISA and
// COVER_FAST_LANES.
#pragma once

#include "attention.h"
#include "conv_direct.h"
#include "conv_winograd.h"
#include "cross_entropy.h"
#include "decoding.h"
#include "dropout.h"
#include "float_products.h"
#include "lstm.h"
#include "recurrent.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

inline void conv_forward(const ConvForward& conv) {
  zero_padding(conv, conv.y);
  if (conv.slope) zero_padding(conv, conv.slope);
  winograd::pays(conv) ? winograd::forward(conv) : direct::forward(conv);
}

inline void conv_backward(const ConvBackward& conv) {
  zero_padding(conv, conv.grad_x);
  winograd::pays(conv) ? winograd::backward(conv) : direct::backward(conv);
}

const Kernels kKernels = {conv_forward,
                          conv_backward,
                          attention::forward,
                          attention::backward,
                          attention::scores_forward,
                          attention::scores_backward,
                          lstm::forward,
                          lstm::backward,
                          recurrent::table_of(AllCells{}),
                          dropout,
                          cross_entropy,
                          dense_gemm<Floats>(),
                          floating::kFloat32,
                          floating::kFloat16,
                          decoding::kKernels};

}  // namespace cover_fast::cpu::COVER_FAST_ISA

// One residual convolution on packed weights: y = x + activation(conv(x) + bias).
#pragma once

#include "kernels/kernels.h"
#include "layers/packed.h"
#include "layers/sequences.h"

namespace cover_fast::cpu {

// From nn.Conv1d's rows of [channels, taps] to [taps, channels], the order of a window.
Affine by_tap(const Affine& conv);

struct Convolution {
  const Kernels& kernels;
  const Sequences& sequences;
  const Packed& weights;
  Activation activation;
  bool causal;
  const float* x;  // [rows, channels]; padding is not read
  float* y;        // like x; padding is not written
  // Null, or the inputs before each sequence's first, as [taps - 1, sequences, channels]. Only a
  // causal convolution has them. They are advanced to each sequence's end.
  float* past = nullptr;
  bool starts = true;  // a promise that they are zero

  void run() const;
};

}  // namespace cover_fast::cpu

// What both convolution algorithms share: the walk over a batch that leaves its padding out, and
// the elementwise work on either side of the products.
#pragma once

#include "functions.h"
#include "linear.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// A position inside a sentence.
struct Place {
  int64_t step, length;
  int64_t base;              // the row of the sentence's first position
  const int64_t* step_rows;  // null in a padded batch

  bool reaches(int64_t shift) const { return step + shift >= 0 && step + shift < length; }
  int64_t row(int64_t shift = 0) const {
    return base + (step_rows ? step_rows[step + shift] : step + shift);
  }
};

// How many positions of a window lie before its own.
inline int64_t left_padding(const ConvInputs& conv) {
  return conv.causal ? conv.taps - 1 : conv.taps / 2;
}

// Every `stride`-th position of each sentence, in order.
inline std::vector<Place> places(const ConvInputs& conv, int64_t stride) {
  std::vector<Place> found;
  for (int64_t b = 0; b < conv.batch; ++b) {
    const int64_t in_order = conv.step_rows ? b : b * conv.steps;
    const int64_t base = conv.first_rows ? conv.first_rows[b] : in_order;
    for (int64_t t = 0; t < conv.lengths[b]; t += stride) {
      found.push_back({t, conv.lengths[b], base, conv.step_rows});
    }
  }
  return found;
}

inline void zero_padding(const ConvInputs& conv, float* out) {
  if (conv.step_rows) return;
  const int64_t sentence = conv.steps * conv.channels;
  parallel_for(conv.batch, sentence, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      std::fill(out + b * sentence + conv.lengths[b] * conv.channels, out + (b + 1) * sentence, 0);
    }
  });
}

// Turns one vector of convolution sums into the layer's output.
template <class Lanes>
inline void finish(const ConvForward& conv, int64_t row, int64_t channel, Vec sums, Lanes lanes) {
  const Vec z = sums + load(conv.bias + channel, lanes);
  Vec branch, slope;
  if (conv.activation == Activation::kRelu) {
    branch = at_least(z, Vec{});
    slope = z <= 0.f ? Vec{} : splat(1);
  } else if (conv.activation == Activation::kTanh) {
    branch = tanh(z);
    slope = 1.f - branch * branch;
  } else {
    branch = sigmoid(z);
    slope = branch * (1.f - branch);
  }
  const int64_t at = row * conv.channels + channel;
  store(conv.y + at, load(conv.x + at, lanes) + branch, lanes);
  if (conv.slope) store(conv.slope + at, slope, lanes);
}

// The gradient of one vector of convolution sums.
template <class Lanes>
inline Vec grad_sums(const ConvBackward& conv, int64_t row, int64_t channel, Lanes lanes) {
  const int64_t at = row * conv.channels + channel;
  return load(conv.grad_y + at, lanes) * load(conv.slope + at, lanes);
}

inline void bias_gradient(const ConvBackward& conv) {
  std::vector<int64_t> starts;
  for (const Place& place : places(conv, 1)) starts.push_back(place.row() * conv.channels);
  sum_columns(starts.size(), conv.channels, conv.grad_bias, [&](int64_t r, int64_t c) {
    return conv.grad_y[starts[r] + c] * conv.slope[starts[r] + c];
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

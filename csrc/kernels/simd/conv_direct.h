// A convolution as one matrix product, for any kernel size and for few rows.
//
// Each real position's window is written out as a row of [channels, taps], the order in which
// nn.Conv1d keeps its weights. The weights are then a [channels, channels * taps] matrix as they
// lie.
#pragma once

#include "conv_common.h"
#include "matmul.h"

namespace cover_fast::cpu::COVER_FAST_ISA::direct {

// Rows start on a cache line.
inline int64_t window_stride(const ConvInputs& conv) {
  return round_up(conv.channels * conv.taps, 16);
}

inline Matrix gather_windows(const ConvInputs& conv, const std::vector<Place>& rows, float* out) {
  const int64_t count = rows.size(), channels = conv.channels, taps = conv.taps;
  const int64_t stride = window_stride(conv);
  parallel_for(count, stride, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t shift = tap - left_padding(conv);
        float* to = out + r * stride + tap;
        if (rows[r].reaches(shift)) {
          const float* from = conv.x + rows[r].row(shift) * channels;
          for (int64_t c = 0; c < channels; ++c) to[c * taps] = from[c];
        } else {
          for (int64_t c = 0; c < channels; ++c) to[c * taps] = 0;
        }
      }
    }
  });
  return {out, count, channels * taps, stride, 1};
}

inline void forward(const ConvForward& conv) {
  const std::vector<Place> rows = places(conv, 1);
  const int64_t count = rows.size(), channels = conv.channels;
  const Scratch window_space(count * window_stride(conv)), sums(count * channels);
  linear(gather_windows(conv, rows, window_space.data()), conv.weight, channels,
         {sums.data(), channels});

  parallel_for(count, channels, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      for_each_vector(channels, [&](int64_t c, auto lanes) {
        finish(conv, rows[r].row(), c, load(sums.data() + r * channels + c, lanes), lanes);
      });
    }
  });
}

inline void backward(const ConvBackward& conv) {
  const std::vector<Place> rows = places(conv, 1);
  const int64_t count = rows.size(), channels = conv.channels, taps = conv.taps;
  const int64_t depth = channels * taps;
  const Scratch window_space(count * window_stride(conv)), grad_space(count * channels);

  bias_gradient(conv);
  parallel_for(count, channels, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      for_each_vector(channels, [&](int64_t c, auto lanes) {
        store(grad_space.data() + r * channels + c, grad_sums(conv, rows[r].row(), c, lanes),
              lanes);
      });
    }
  });
  const Matrix grad = dense(grad_space.data(), count, channels);
  matmul(grad.transposed(), gather_windows(conv, rows, window_space.data()),
         {conv.grad_weight, depth});

  // The windows' gradients take the windows' place. Each position collects its share of them.
  float* grad_windows = window_space.data();
  matmul(grad, dense(conv.weight, channels, depth), {grad_windows, depth});
  parallel_for(count, depth, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      float* to = conv.grad_x + rows[r].row() * channels;
      std::copy_n(conv.grad_y + rows[r].row() * channels, channels, to);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t shift = left_padding(conv) - tap;
        if (!rows[r].reaches(shift)) continue;
        const float* from = grad_windows + (r + shift) * depth + tap;
        for (int64_t c = 0; c < channels; ++c) to[c] += from[c * taps];
      }
    }
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::direct

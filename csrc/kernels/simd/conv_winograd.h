// A convolution of width 3 by Winograd's F(4, 3): six products for a tile of four positions, where
// the direct way takes twelve.
//
//     sums = output^T ((weight w) * (input x))
//
// Summed over input channels, the middle is six matrix products. The backward
// pass applies the same three maps transposed, and saves the same half. A thread takes a band of
// channels from the weights' transform to the finished output, so transformed weights are used
// while still in cache and never exist whole. No tile spans two sentences.
//
// In F(4, 3) a tile's later inputs enter its first output and cancel, but their rounding and their
// NaN stay. So a causal convolution takes F(2, 3), four products in place of six. There the last
// input enters one product only, which the first output does not use.
#pragma once

#include "conv_common.h"
#include "matmul.h"

namespace cover_fast::cpu::COVER_FAST_ISA::winograd {

constexpr int kTaps = 3, kWideTile = 4, kCausalTile = 2;

template <int kTile>
constexpr int kPoints = kTile + kTaps - 1;

// Each maps a tile's positions, or a kernel's taps, to the points.
template <int kTile>
struct Maps {
  float input[kPoints<kTile>][kPoints<kTile>], weight[kPoints<kTile>][kTaps],
      output[kPoints<kTile>][kTile];
};

// Toom-Cook: evaluation at three or five points and at infinity, and Lagrange interpolation. These
// points are exact in binary and lose fewer digits than the customary 0, +-1, +-2.
template <int kTile>
constexpr Maps<kTile> toom_cook() {
  constexpr int kFinite = kPoints<kTile> - 1;
  constexpr double kInner = kTile == kWideTile ? 0.625 : 1;
  constexpr double at[] = {0, kInner, -kInner, 1.5, -1.5};
  Maps<kTile> maps{};
  for (int p = 0; p < kPoints<kTile>; ++p) {
    double polynomial[kPoints<kTile>] = {1}, scale = 1;  // the product of (x - at[other])
    for (int other = 0; other < kFinite; ++other) {
      if (other == p) continue;
      for (int i = kFinite; i >= 0; --i) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - at[other] * polynomial[i];
      }
      if (p < kFinite) scale *= at[p] - at[other];
    }
    for (int i = 0; i < kPoints<kTile>; ++i) maps.input[p][i] = polynomial[i];
    double power = 1;
    for (int i = 0; i < std::max(kTile, kTaps) && p < kFinite; ++i) {
      if (i < kTile) maps.output[p][i] = power;
      if (i < kTaps) maps.weight[p][i] = power / scale;
      power *= at[p];
    }
  }
  maps.weight[kFinite][kTaps - 1] = maps.output[kFinite][kTile - 1] = 1;
  return maps;
}

template <int kTile>
constexpr Maps<kTile> kMaps = toom_cook<kTile>();

// Once unrolled, the maps' entries are constants and their zeros cost nothing.
template <int kCount, int kSize>
[[gnu::always_inline]] inline void to_points(const float (&map)[kCount][kSize],
                                             const Vec (&in)[kSize], Vec (&out)[kCount]) {
  COVER_FAST_UNROLL
  for (int p = 0; p < kCount; ++p) {
    out[p] = Vec{};
    COVER_FAST_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (map[p][i] != 0) out[p] += map[p][i] * in[i];
    }
  }
}

template <int kCount, int kSize>
[[gnu::always_inline]] inline void from_points(const float (&map)[kCount][kSize],
                                               const Vec (&in)[kCount], Vec (&out)[kSize]) {
  COVER_FAST_UNROLL
  for (int i = 0; i < kSize; ++i) {
    out[i] = Vec{};
    COVER_FAST_UNROLL
    for (int p = 0; p < kCount; ++p) {
      if (map[p][i] != 0) out[i] += map[p][i] * in[p];
    }
  }
}

// The gap keeps the planes from falling on the same cache sets.
inline int64_t plane_stride(int64_t rows, int64_t columns) {
  return round_up(rows * round_up(columns, kPanel), 1024) + 9 * kLine;
}

template <int kTile>
Scratch plane_space(int64_t rows, int64_t columns) {
  return Scratch(kPoints<kTile> * plane_stride(rows, columns));
}

// One [rows, columns] matrix for each point, laid over scratch space: dense, or packed to be the
// right operand of a product.
template <int kTile, bool kPacked>
struct Planes {
  float* data;
  int64_t rows, columns;

  float* plane(int p) const { return data + p * plane_stride(rows, columns); }
  Matrix matrix(int p) const { return dense(plane(p), rows, columns); }
  Target target(int p) const { return {plane(p), columns}; }
  Panels panels(int p) const { return {plane(p), rows, columns}; }

  void clear_last_panels() const {
    for (int p = 0; p < kPoints<kTile>; ++p) panels(p).clear_last_panel();
  }

  template <class Lanes>
  void get(int64_t row, int64_t column, Vec (&points)[kPoints<kTile>], Lanes lanes) const {
    COVER_FAST_UNROLL
    for (int p = 0; p < kPoints<kTile>; ++p)
      points[p] = load(plane(p) + row * columns + column, lanes);
  }

  template <class Lanes>
  void put(int64_t row, int64_t column, const Vec (&points)[kPoints<kTile>], Lanes lanes) const {
    COVER_FAST_UNROLL
    for (int p = 0; p < kPoints<kTile>; ++p) {
      store(kPacked ? panels(p).at(row, column) : plane(p) + row * columns + column, points[p],
            lanes);
    }
  }
};

template <int kTile>
using DensePlanes = Planes<kTile, false>;
template <int kTile>
using PackedPlanes = Planes<kTile, true>;

// Row `t` of `out` from the tile's input channels, starting at `first`.
template <int kTile, bool kPacked>
void transform_input(const ConvInputs& conv, Place tile, int64_t first, Planes<kTile, kPacked> out,
                     int64_t t) {
  const int64_t before = left_padding(conv);
  for_each_vector(out.columns, [&](int64_t c, auto lanes) {
    Vec x[kPoints<kTile>] = {}, points[kPoints<kTile>];
    COVER_FAST_UNROLL
    for (int i = 0; i < kPoints<kTile>; ++i) {
      if (!tile.reaches(i - before)) continue;
      x[i] = load(conv.x + tile.row(i - before) * conv.channels + first + c, lanes);
    }
    to_points(kMaps<kTile>.input, x, points);
    out.put(t, c, points, lanes);
  });
}

// To [channels in, channels out], from the output channels at `weight` on.
template <int kTile>
void transform_weights_transposed(const float* weight, PackedPlanes<kTile> out) {
  out.clear_last_panels();
  const int64_t depth = out.rows * kTaps;
  for (int64_t c = 0; c < out.columns; c += kLanes) {
    for_each_vector(out.rows, [&](int64_t row, auto lanes) {
      Vec taps[kTaps * kLanes];
      for_each_vector(kTaps * lanes, [&](int64_t i, auto count) {
        Vec square[kLanes];
        load_transposed(weight + c * depth + row * kTaps + i, depth, out.columns - c, count,
                        square);
        std::memcpy(taps + i, square, sizeof square);
      });
      for (int i = 0; i < lanes; ++i) {
        Vec points[kPoints<kTile>];
        to_points(kMaps<kTile>.weight, {taps[3 * i], taps[3 * i + 1], taps[3 * i + 2]}, points);
        out.put(row + i, c, points, Whole{});
      }
    });
  }
}

// To [channels out, channels in], from the input channels at `weight` on.
template <int kTile>
void transform_weights(const float* weight, int64_t channels, PackedPlanes<kTile> out) {
  out.clear_last_panels();
  for (int64_t row = 0; row < out.rows; ++row) {
    for_each_vector(out.columns, [&](int64_t c, auto lanes) {
      Vec taps[kTaps], points[kPoints<kTile>];
      load_triples(weight + (row * channels + c) * kTaps, taps, lanes);
      to_points(kMaps<kTile>.weight, taps, points);
      out.put(row, c, points, lanes);
    });
  }
}

template <int kTile>
void collect_weight_gradient(DensePlanes<kTile> grad, int64_t channels, float* grad_weight) {
  for (int64_t row = 0; row < grad.rows; ++row) {
    for_each_vector(grad.columns, [&](int64_t c, auto lanes) {
      Vec points[kPoints<kTile>], taps[kTaps];
      grad.get(row, c, points, lanes);
      from_points(kMaps<kTile>.weight, points, taps);
      store_triples(grad_weight + (row * channels + c) * kTaps, taps, lanes);
    });
  }
}

// Calls body(first channel, width, weight space, tile space) on bands that divide evenly among
// the threads. The spaces hold planes of [channels, width] and [tiles, width].
template <int kTile, class Body>
void for_each_band(int64_t channels, int64_t tiles, const Body& body) {
  constexpr int64_t kWidest = 256;
  const int64_t wanted = round_up(ceil_div(channels, kWidest), thread_count());
  const int64_t width = round_up(ceil_div(channels, wanted), kPanel);
  parallel_for(ceil_div(channels, width), tiles * channels * width,
               [&](int64_t begin, int64_t end) {
                 const Scratch weights = plane_space<kTile>(channels, width),
                               sums = plane_space<kTile>(tiles, width);
                 for (int64_t first = begin * width; first < end * width; first += width) {
                   body(first, std::min(width, channels - first), weights.data(), sums.data());
                 }
               });
}

// Transforming the weights costs about as much as this many rows of products.
constexpr int64_t kOverheadRows = 64;

inline bool pays(const ConvInputs& conv) {
  const int64_t tile = conv.causal ? kCausalTile : kWideTile, points = tile + kTaps - 1;
  int64_t rows = 0, tiles = 0;
  for (int64_t b = 0; b < conv.batch; ++b) {
    rows += conv.lengths[b];
    tiles += ceil_div(conv.lengths[b], tile);
  }
  return conv.taps == kTaps && tiles * points + kOverheadRows < rows * kTaps;
}

// From the tiles' `products` to their outputs, in `count` channels from `first`.
template <int kTile>
void finish_tiles(const ConvForward& conv, const Place* tiles, DensePlanes<kTile> products,
                  int64_t first, int64_t count) {
  for (int64_t t = 0; t < products.rows; ++t) {
    const Place tile = tiles[t];
    for_each_vector(count, [&](int64_t c, auto lanes) {
      Vec points[kPoints<kTile>], sums[kTile];
      products.get(t, c, points, lanes);
      from_points(kMaps<kTile>.output, points, sums);
      for (int i = 0; i < kTile && tile.reaches(i); ++i) {
        finish(conv, tile.row(i), first + c, sums[i], lanes);
      }
    });
  }
}

// From transformed `input` and `weights` to the outputs of the tiles, in the channels from `first`.
template <int kTile>
void convolve(const ConvForward& conv, const Place* tiles, DensePlanes<kTile> input,
              PackedPlanes<kTile> weights, int64_t first, float* space) {
  const DensePlanes<kTile> products{space, input.rows, weights.columns};
  for (int p = 0; p < kPoints<kTile>; ++p) {
    multiply(input.matrix(p), weights.panels(p), products.target(p));
  }
  finish_tiles(conv, tiles, products, first, weights.columns);
}

// Where the weights are small, threads divide the tiles instead of the channels. Each transforms
// the weights for itself, and takes a few tiles at a time from input to output within its cache.
template <int kTile>
void forward_by_tiles(const ConvForward& conv, const std::vector<Place>& tiles) {
  constexpr int64_t kAtOnce = 6 * kTileRows;
  const int64_t channels = conv.channels;
  parallel_for(tiles.size(), channels * (kLine + channels / 2), [&](int64_t begin, int64_t end) {
    const Scratch weight_space = plane_space<kTile>(channels, channels);
    const Scratch input_space = plane_space<kTile>(kAtOnce, channels),
                  sums = plane_space<kTile>(kAtOnce, channels);
    const PackedPlanes<kTile> weights{weight_space.data(), channels, channels};
    transform_weights_transposed(conv.weight, weights);
    for (int64_t first = begin; first < end; first += kAtOnce) {
      const DensePlanes<kTile> input{input_space.data(), std::min(kAtOnce, end - first), channels};
      for (int64_t t = 0; t < input.rows; ++t) transform_input(conv, tiles[first + t], 0, input, t);
      convolve(conv, &tiles[first], input, weights, 0, sums.data());
    }
  });
}

template <int kTile>
void tiled_forward(const ConvForward& conv) {
  const std::vector<Place> tiles = places(conv, kTile);
  const int64_t count = tiles.size(), channels = conv.channels;
  if (channels <= 384 && 3 * count >= channels * thread_count())
    return forward_by_tiles<kTile>(conv, tiles);

  const Scratch input_space = plane_space<kTile>(count, channels);
  const DensePlanes<kTile> input{input_space.data(), count, channels};
  parallel_for(count, kPoints<kTile> * channels, [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) transform_input(conv, tiles[t], 0, input, t);
  });

  // Bands of output channels.
  for_each_band<kTile>(
      channels, count, [&](int64_t first, int64_t width, float* large, float* small) {
        const PackedPlanes<kTile> weights{large, channels, width};
        transform_weights_transposed(conv.weight + first * channels * kTaps, weights);
        convolve(conv, tiles.data(), input, weights, first, small);
      });
}

// A tile's window is two positions longer than the tile, so its first two positions also lay in
// the previous window of the same sentence: those are added to, the rest begun.
template <int kTile>
void collect_input_gradient(const ConvBackward& conv, Place tile, int64_t first,
                            DensePlanes<kTile> grad, int64_t t) {
  const int64_t before = left_padding(conv);
  for_each_vector(grad.columns, [&](int64_t c, auto lanes) {
    Vec points[kPoints<kTile>], window[kPoints<kTile>];
    grad.get(t, c, points, lanes);
    from_points(kMaps<kTile>.input, points, window);
    COVER_FAST_UNROLL
    for (int i = 0; i < kPoints<kTile>; ++i) {
      if (!tile.reaches(i - before)) continue;
      const int64_t at = tile.row(i - before) * conv.channels + first + c;
      const float* so_far = i < 2 && tile.step > 0 ? conv.grad_x : conv.grad_y;
      store(conv.grad_x + at, load(so_far + at, lanes) + window[i], lanes);
    }
  });
}

template <int kTile>
void tiled_backward(const ConvBackward& conv) {
  const std::vector<Place> tiles = places(conv, kTile);
  const int64_t count = tiles.size(), channels = conv.channels;

  bias_gradient(conv);
  const Scratch grad_space = plane_space<kTile>(count, channels);
  const DensePlanes<kTile> grad{grad_space.data(), count, channels};
  parallel_for(count, kPoints<kTile> * channels, [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      const Place tile = tiles[t];
      for_each_vector(channels, [&](int64_t c, auto lanes) {
        Vec sums[kTile] = {}, points[kPoints<kTile>];
        COVER_FAST_UNROLL
        for (int i = 0; i < kTile; ++i) {
          if (tile.reaches(i)) sums[i] = grad_sums(conv, tile.row(i), c, lanes);
        }
        to_points(kMaps<kTile>.output, sums, points);
        grad.put(t, c, points, lanes);
      });
    }
  });

  // Bands of input channels. Each space holds an operand of one product and the result of the
  // other.
  for_each_band<kTile>(
      channels, count, [&](int64_t first, int64_t width, float* large, float* small) {
        const PackedPlanes<kTile> weights{large, channels, width}, input{small, count, width};
        const DensePlanes<kTile> grad_weights{large, channels, width},
            grad_input{small, count, width};
        transform_weights(conv.weight + first * kTaps, channels, weights);
        for (int p = 0; p < kPoints<kTile>; ++p)
          multiply(grad.matrix(p), weights.panels(p), grad_input.target(p));
        for (int64_t t = 0; t < count; ++t)
          collect_input_gradient(conv, tiles[t], first, grad_input, t);

        input.clear_last_panels();
        for (int64_t t = 0; t < count; ++t) transform_input(conv, tiles[t], first, input, t);
        for (int p = 0; p < kPoints<kTile>; ++p) {
          multiply(grad.matrix(p).transposed(), input.panels(p), grad_weights.target(p));
        }
        collect_weight_gradient(grad_weights, channels, conv.grad_weight + first * kTaps);
      });
}

inline void forward(const ConvForward& conv) {
  conv.causal ? tiled_forward<kCausalTile>(conv) : tiled_forward<kWideTile>(conv);
}

inline void backward(const ConvBackward& conv) {
  conv.causal ? tiled_backward<kCausalTile>(conv) : tiled_backward<kWideTile>(conv);
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::winograd

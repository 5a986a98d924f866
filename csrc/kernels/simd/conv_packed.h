// Winograd's convolution on weights that are already packed as panels of [taps, channels].
//
// They are kept untransformed, since that is half the bytes to read. A piece is transformed just
// before its use, which takes as long as the products of two tiles, and stays in L2. So this pays
// even on one short sentence, and a sentence can have the same bits in any batch.
#pragma once

#include "conv_winograd.h"

namespace cover_fast::cpu::COVER_FAST_ISA::winograd {

// A piece is this many input channels of one panel, and meets up to this many tiles.
constexpr int64_t kPieceDepth = 128, kChunkTiles = 12 * kTileRows;

// From the input channels at `row` on, in the panel at `column`.
template <int kTile, class Weight>
void transform_piece(StoredPanels<Weight> weights, int64_t channels, int64_t row, int64_t column,
                     PackedPlanes<kTile> out) {
  for (int64_t k = 0; k < out.rows; ++k) {
    COVER_FAST_UNROLL
    for (int64_t j = 0; j < kPanel; j += kLanes) {
      Vec taps[kTaps], points[kPoints<kTile>];
      COVER_FAST_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        const Weight* from = weights.at(tap * channels + row + k, column) + j;
        __builtin_prefetch(from + 8 * kPanel);
        taps[tap] = load(from);
      }
      to_points(kMaps<kTile>.weight, taps, points);
      out.put(k, j, points, Whole{});
    }
  }
}

// Whatever threads the caller has left share the tiles, and then the panels.
template <int kTile, class Weight>
void convolve_chunk(const ConvForward& conv, StoredPanels<Weight> weights, const Place* tiles,
                    int64_t count) {
  const int64_t channels = conv.channels;
  const int64_t piece_size = kPoints<kTile> * plane_stride(count, kPieceDepth);
  const Scratch input_space(ceil_div(channels, kPieceDepth) * piece_size);
  const auto input_from = [&](int64_t k) {
    float* data = input_space.data() + k / kPieceDepth * piece_size;
    return DensePlanes<kTile>{data, count, std::min(kPieceDepth, channels - k)};
  };
  parallel_for(count, kPoints<kTile> * channels, [&](int64_t begin, int64_t end) {
    for (int64_t k = 0; k < channels; k += kPieceDepth) {
      for (int64_t t = begin; t < end; ++t) transform_input(conv, tiles[t], k, input_from(k), t);
    }
  });

  share_columns(channels, (count + 2) * channels, [&](int64_t first, int64_t width) {
    const Scratch piece_space = plane_space<kTile>(kPieceDepth, kPanel);
    const Scratch sum_space = plane_space<kTile>(count, kPanel);
    const DensePlanes<kTile> products{sum_space.data(), count, kPanel};
    for (int64_t j = first; j < first + width; j += kPanel) {
      for (int64_t k = 0; k < channels; k += kPieceDepth) {
        const DensePlanes<kTile> input = input_from(k);
        const PackedPlanes<kTile> piece{piece_space.data(), input.columns, kPanel};
        transform_piece(weights, channels, k, j, piece);
        for (int p = 0; p < kPoints<kTile>; ++p) {
          const Target sums{products.plane(p), kPanel, k > 0};
          multiply_panel<float>(input.matrix(p), piece.plane(p), piece.plane(p), sums, kPanel,
                                true);
        }
      }
      finish_tiles(conv, tiles, products, j, std::min<int64_t>(kPanel, channels - j));
    }
  });
}

template <int kTile, class Weight>
void tiled_forward_packed(const ConvForward& conv, StoredPanels<Weight> weights) {
  const std::vector<Place> tiles = places(conv, kTile);
  const auto convolve_range = [&](int64_t begin, int64_t end) {
    if (begin == end) return;
    const int64_t chunks = ceil_div(end - begin, kChunkTiles);
    const int64_t size = round_up(ceil_div(end - begin, chunks), kTileRows);
    for (int64_t first = begin; first < end; first += size) {
      convolve_chunk<kTile>(conv, weights, &tiles[first], std::min(size, end - first));
    }
  };
  const int64_t count = tiles.size();
  if (count < kChunkTiles / 2 * thread_count()) return convolve_range(0, count);
  parallel_for(count, conv.channels * conv.channels, convolve_range);
}

template <class Weight>
void forward_packed(const ConvForward& conv, StoredPanels<Weight> weights) {
  if (conv.causal) return tiled_forward_packed<kCausalTile>(conv, weights);
  tiled_forward_packed<kWideTile>(conv, weights);
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::winograd

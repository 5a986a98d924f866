// What the products of integers share: the rounding of a row, and the order of their tiles.
#pragma once

#include "tile.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct Magnitude {
  float most;    // never zero
  float poison;  // zero, or NaN for a NaN or an infinity, which must show in the result
};

inline Magnitude magnitude_of(const float* row, int64_t depth) {
  Vec magnitude{}, poison{};
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    const Vec x = load(row + k, lanes);
    magnitude = at_least(magnitude, abs(x));
    poison += x * 0.f;
  });
  return {std::max(max(magnitude), 1e-30f), sum(poison)};
}

// Rounds a row to -127..127, writes it padded to `size` values, and returns its scale.
template <uint32_t kOffset = 0>
inline float quantize(const float* __restrict row, int64_t depth, int64_t size, Word* out) {
  const auto [most, poison] = magnitude_of(row, depth);
  const float inverse = 127 / most;
  int8_t* __restrict values = reinterpret_cast<int8_t*>(out);
  for (int64_t k = 0; k < depth; ++k) values[k] = nearest(row[k] * inverse) + kOffset;
  for (int64_t k = depth; k < size; ++k) values[k] = 0;
  return most / 127 + poison;
}

// Writes the sum of `size` values, times `factor`, as an int32.
inline void store_sum(const Word* words, int64_t size, Word* out, int32_t factor = 1) {
  int32_t total = 0;
  for (int64_t k = 0; k < size; ++k) total += reinterpret_cast<const int8_t*>(words)[k];
  total *= factor;
  std::memcpy(out, &total, sizeof(total));
}

// Fetches weights that will soon be read, a little for each word that a tile reads.
template <int kWidth>
struct Fetcher {
  static constexpr int kLines = ceil_div(kWidth, kLine);
  const char* next;
  int64_t stride;  // in bytes

  [[gnu::always_inline]] void operator()() {
    COVER_FAST_UNROLL
    for (int i = 0; i < kLines; ++i, next += stride) __builtin_prefetch(next, 0, 2);
  }
};

// Calls tile(row, height, column, panel, fetcher) for tiles of up to six rows by one panel. Inputs
// stay in L2 and a panel in L1 or L2, while the weights pass once for each band of rows.
template <int kWidth, class Tile>
inline void for_each_product_tile(int64_t rows, int64_t input_words, const Word* panels,
                                  int64_t weight_words, int64_t columns, const Tile& tile) {
  constexpr int64_t kRows = 6, kBandWords = 48 * 1024, kPage = 1024;
  constexpr int kLines = Fetcher<kWidth>::kLines;
  const int64_t height = round_up(ceil_div(rows, ceil_div(rows * input_words, kBandWords)), kRows);
  for (int64_t first = 0; first < rows; first += height) {
    const int64_t last = std::min(rows, first + height), tiles = ceil_div(last - first, kRows);
    // A lone tile stays a page ahead of itself. Several each fetch a part of the next panel.
    const int64_t ahead = tiles == 1 ? kPage : kWidth * weight_words;
    const int64_t stride = ceil_div(kWidth * sizeof(Word), tiles * kLines);
    for (int64_t j = 0; j < columns; j += kWidth) {
      const Word* panel = panels + j * weight_words;
      Fetcher<kWidth> fetcher{reinterpret_cast<const char*>(panel + ahead), stride};
      const auto run = [&](int64_t i, auto size) {
        tile(i, size, j, panel, fetcher);
        fetcher.next += stride * kLines * weight_words;
      };
      for_each_tile<kRows>(last, run, first);
    }
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

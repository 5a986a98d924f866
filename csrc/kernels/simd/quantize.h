// What the products of integers share: the rounding of a row, and the order of their tiles.
#pragma once

#include "tile.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct Magnitude {
  float most;    // never zero
  float poison;  // zero, or NaN for a NaN or an infinity, which must show in the result
};

[[gnu::always_inline]] inline Magnitude magnitude_of(const float* row, int64_t depth) {
  Vec magnitude{}, poison{};
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    const Vec x = load(row + k, lanes);
    magnitude = at_least(magnitude, abs(x));
    poison += x * 0.f;
  });
  return {std::max(max(magnitude), 1e-30f), sum(poison)};
}

// Writes row * factor, rounded to the nearest `Value`, and zeros up to the end of the last word.
template <class Value>
[[gnu::always_inline]] inline void round_row(const float* row, int64_t depth, float factor,
                                             Word* out) {
  typedef Value Values __attribute__((vector_size(sizeof(Value) * kLanes)));
  constexpr int kPerWord = sizeof(Word) / sizeof(Value);
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    const Values values = __builtin_convertvector(nearest(load(row + k, lanes) * factor), Values);
    if constexpr (std::is_same_v<decltype(lanes), Whole>) {
      std::memcpy(out + k / kPerWord, &values, sizeof values);
    } else {
      Vec words{};
      std::memcpy(&words, &values, sizeof values);
      store(out + k / kPerWord, words, int(ceil_div(lanes, kPerWord)));
    }
  });
}

// Rounds a row to -127..127, writes it padded to `size` values, and returns its scale.
[[gnu::always_inline]] inline float quantize(const float* row, int64_t depth, int64_t size,
                                             Word* out) {
  const auto [most, poison] = magnitude_of(row, depth);
  round_row<int8_t>(row, depth, 127 / most, out);
  for (int64_t k = ceil_div(depth, 4); k < size / 4; ++k) out[k] = 0;
  return most / 127 + poison;
}

// The sum of the signed bytes at the places in their words where `kPlaces` is not zero.
template <uint32_t kPlaces = ~0u>
int32_t sum_of_bytes(const Word* words, int64_t count) {
  int32_t total = 0;
  for (int64_t k = 0; k < count; ++k) {
    const uint32_t word = bits_of(words + k);
    COVER_FAST_UNROLL
    for (int shift = 0; shift < 32; shift += 8) {
      if (kPlaces >> shift & 0xff) total += int32_t(word << (24 - shift)) >> 24;
    }
  }
  return total;
}

// Fetches weights that will soon be read, a little for each word that a tile reads.
struct Fetcher {
  static constexpr int kLines = ceil_div(kPanel, kLine);
  const char* next;
  int64_t stride;  // in bytes

  // For a tile of so many panels, which lie `across` words apart.
  template <int kRows, int kPanels>
  [[gnu::always_inline]] void some(int64_t across) {
    COVER_FAST_UNROLL
    for (int i = 0; i < kLines; ++i, next += stride) {
      COVER_FAST_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        __builtin_prefetch(next + p * across * sizeof(Word), 0, kFetchLevel<kRows>);
      }
    }
  }
};

// Calls tile(row, height, column, panels, fetcher). Inputs stay in L2 and a panel in L1 or L2,
// while the weights pass once for each band of rows.
template <class Tile>
inline void for_each_product_tile(int64_t rows, int64_t input_words, const Word* weights,
                                  int64_t weight_words, int64_t columns, const Tile& tile) {
  constexpr int64_t kBandWords = 48 * 1024, kLines = Fetcher::kLines;
  const auto fetcher = [](const void* next, int64_t tiles) {
    return Fetcher{static_cast<const char*>(next), ceil_div(kPanel * sizeof(Word), tiles * kLines)};
  };
  if (rows <= kFlatRows) {
    return for_each_flat_tile(rows, columns, [&](auto height, int64_t j, auto panels) {
      tile(0, height, j, panels, fetcher(page_after(weights + j * weight_words, panels), 1));
    });
  }
  const int64_t bands = ceil_div(rows * input_words, kBandWords);
  const int64_t height = round_up(ceil_div(rows, bands), kTileRows);
  for (int64_t first = 0; first < rows; first += height) {
    const int64_t last = std::min(rows, first + height), tiles = ceil_div(last - first, kTileRows);
    for (int64_t j = 0; j < columns; j += kPanel) {
      // A lone tile stays a page ahead of itself. Several each fetch a part of the next panel.
      const Word* panel = weights + j * weight_words;
      const void* next = tiles == 1 ? page_after(panel) : panel + kPanel * weight_words;
      Fetcher fetch = fetcher(next, tiles);
      for_each_row_tile(first, last, [&](int64_t i, auto size) {
        tile(i, size, j, std::integral_constant<int, 1>{}, fetch);
        fetch.next += fetch.stride * kLines * weight_words;
      });
    }
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

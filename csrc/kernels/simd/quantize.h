// What the products of integers share: the rounding of a row, and the order of their tiles.
#pragma once

#include "tile.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct Magnitude {
  float most;    // never zero
  float poison;  // zero, or NaN for a NaN or an infinity, which must show in the result
};

// Magnitudes are in the order of their bits, with infinity and NaN last.
[[gnu::always_inline]] inline Magnitude magnitude_of(const float* row, int64_t depth) {
  Ints largest{};
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    const Ints bits = (Ints)abs(load(row + k, lanes));
    largest = bits > largest ? bits : largest;
  });
  const Ints infinity = (Ints)(Vec{} + __builtin_inff());
  const float most = max((Vec)(largest > infinity ? infinity : largest));
  return {std::max(most, 1e-30f), most * 0.f};
}

// The low bits of each lane. In one step from 32 bits to 8, GCC would go lane by lane.
template <class Value>
[[gnu::always_inline]] inline auto downcast(Bits words) {
  typedef int16_t Halves __attribute__((vector_size(2 * kLanes)));
  typedef Value Values __attribute__((vector_size(sizeof(Value) * kLanes)));
  return __builtin_convertvector(__builtin_convertvector(words, Halves), Values);
}

// Writes row * factor, rounded to the nearest `Value`, and zeros up to the end of the last word.
// Returns the sum of the values in each lane.
template <class Value>
[[gnu::always_inline]] inline Ints round_row(const float* row, int64_t depth, float factor,
                                             Word* out) {
  constexpr int kPerWord = sizeof(Word) / sizeof(Value);
  Bits totals{};
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    const Bits rounded = nearest(load(row + k, lanes) * factor);
    const auto values = downcast<Value>(rounded);
    totals += rounded - nearest(0.f);
    if constexpr (std::is_same_v<decltype(lanes), Whole>) {
      std::memcpy(out + k / kPerWord, &values, sizeof values);
    } else {
      Vec words{};
      std::memcpy(&words, &values, sizeof values);
      store(out + k / kPerWord, words, int(ceil_div(lanes, kPerWord)));
    }
  });
  return (Ints)totals;
}

struct Quantized {
  float scale;
  Quad totals;  // of the bytes at each place of a word. They are exact up to int8's greatest depth
};

// Rounds a row to -127..127, and writes it padded to `size` values.
[[gnu::always_inline]] inline Quantized quantize(const float* row, int64_t depth, int64_t size,
                                                 Word* out) {
  const auto [most, poison] = magnitude_of(row, depth);
  const Ints totals = round_row<int8_t>(row, depth, 127 / most, out);
  for (int64_t k = ceil_div(depth, 4); k < size / 4; ++k) out[k] = 0;
  return {most / 127 + poison, fold(__builtin_convertvector(totals, Vec))};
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

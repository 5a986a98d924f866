// Encoded rows of weights, from wherever they lie, into panels: a transposition of 32-bit words.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// The block is [kWidestPanel / kWidth, words, kWidth], with zeros for the rows that are missing.
template <int kWidth>
void pack_rows(const Word* const* rows, int64_t count, int64_t words, Word* block) {
  static_assert(kWidestPanel % kWidth == 0);
  for (int64_t j = 0; j < kWidestPanel; j += kLanes) {
    Word* columns = block + j / kWidth * words * kWidth + j % kWidth;
    for_each_vector(words, [&](int64_t k, auto lanes) {
      Vec tile[kLanes];
      COVER_FAST_UNROLL
      for (int i = 0; i < kLanes; ++i)
        tile[i] = j + i < count ? load(rows[j + i] + k, lanes) : Vec{};
      transpose(tile);
      const int height = lanes;
      COVER_FAST_UNROLL
      for (int i = 0; i < height; ++i) store(columns + (k + i) * kWidth, tile[i]);
    });
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

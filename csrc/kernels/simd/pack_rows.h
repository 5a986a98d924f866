// Encoded rows of weights, from wherever they lie, into panels: a transposition of 32-bit words.
#pragma once

#include "tile.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// The block is [kWidestPanel / kPanel, words, kPanel], with zeros for the rows that are missing.
inline void pack_rows(const Word* const* rows, int64_t count, int64_t words, Word* block) {
  for (int64_t j = 0; j < kWidestPanel; j += kLanes) {
    Word* columns = block + j / kPanel * words * kPanel + j % kPanel;
    for_each_vector(words, [&](int64_t k, auto lanes) {
      Vec tile[kLanes];
      COVER_FAST_UNROLL
      for (int i = 0; i < kLanes; ++i)
        tile[i] = j + i < count ? load(rows[j + i] + k, lanes) : Vec{};
      transpose(tile);
      const int height = lanes;
      COVER_FAST_UNROLL
      for (int i = 0; i < height; ++i) store(columns + (k + i) * kPanel, tile[i]);
    });
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

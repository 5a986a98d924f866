// The way out for a tile of sums that a product has kept in registers.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// Only the first `columns` are written.
template <int kRows, int kVectors, int kWidth = kVectors * kLanes>
[[gnu::always_inline]] inline void write_tile(const Vec (&sums)[kRows][kVectors], Target out,
                                              int64_t columns) {
  if (columns >= kWidth) {
    COVER_FAST_UNROLL
    for (int i = 0; i < kRows; ++i) {
      COVER_FAST_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        float* to = out.data + i * out.stride + j * kLanes;
        store(to, out.accumulate ? load(to) + sums[i][j] : sums[i][j]);
      }
    }
    return;
  }
  alignas(Vec) float tile[kRows][kWidth];
  COVER_FAST_UNROLL
  for (int i = 0; i < kRows; ++i) {
    COVER_FAST_UNROLL
    for (int j = 0; j < kVectors; ++j) store(&tile[i][j * kLanes], sums[i][j]);
  }
  for (int i = 0; i < kRows; ++i) {
    float* to = out.data + i * out.stride;
    for (int j = 0; j < columns; ++j) to[j] = out.accumulate ? to[j] + tile[i][j] : tile[i][j];
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

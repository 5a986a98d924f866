// Operands that are rounded to bfloat16, with two neighbours along the depth in each 32-bit word.
#pragma once

#include "matmul.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// The pairs of neighbours among the first `count` floats, and then zeros.
inline Vec paired_along(const float* from, int64_t count) {
  const auto vector = [&](int64_t i) {
    if (count >= i + kLanes) return load(from + i);
    return count > i ? load(from + i, int(count - i)) : Vec{};
  };
  return (Vec)_mm512_cvtne2ps_pbh(vector(kLanes), vector(0));
}

// Each float of row k of `b` from `column` on, paired with the one below it or with zero.
template <class Lanes>
inline Vec paired_down(const Matrix& b, int64_t k, int64_t column, Lanes lanes) {
  const float* from = b.data + k * b.row_stride + column;
  __builtin_prefetch(from + 8 * b.row_stride);
  __builtin_prefetch(from + 9 * b.row_stride);
  const Vec below = k + 1 < b.rows ? load(from + b.row_stride, lanes) : Vec{};
  const Bits lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Bits in_turn = lane | (lane + kLanes) << 16;
  const __m512bh rows = _mm512_cvtne2ps_pbh(below, load(from, lanes));
  return (Vec)_mm512_permutexvar_epi16((__m512i)in_turn, (__m512i)rows);
}

// All of matmul.h's `Floats` that does not depend on the multiplier.
struct Pairs {
  static constexpr int64_t kPerWord = 2;

  static bool reads_in_place(const Matrix&) { return false; }

  static void pack(const Matrix& b, Panels out) {
    out.clear_last_panel();
    if (b.column_stride == 1) {
      for (int64_t k = 0; k < out.rows; ++k) {
        for_each_vector(b.columns, [&](int64_t j, auto lanes) {
          store(out.at(k, j), paired_down(b, 2 * k, j, lanes));
        });
      }
      return;
    }
    for (int64_t j = 0; j < b.columns; j += kLanes) {
      for_each_vector(out.rows, [&](int64_t k, auto lanes) {
        Vec square[kLanes] = {};
        for (int64_t i = 0; i < kLanes && j + i < b.columns; ++i) {
          square[i] = paired_along(b.data + (j + i) * b.column_stride + 2 * k, b.rows - 2 * k);
        }
        transpose(square);
        for (int i = 0; i < lanes; ++i) store(out.at(k + i, j), square[i]);
      });
    }
  }
};

}  // namespace cover_fast::cpu::COVER_FAST_ISA

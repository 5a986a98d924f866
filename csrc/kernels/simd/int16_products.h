// `Gemm` in int16, which are twice as fast as floats and far finer than int8.
//
// Every row, of weights or of inputs, is scaled so that its Euclidean length is at most the root of
// 2^31. No sum of products can then leave an int32, however long the rows are. The including file
// defines `add_pairs(Ints sums, Bits weights, int32_t inputs)`, for words of two values.
#pragma once

#include "dot.h"
#include "integer_tile.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int16 {

struct PairDot : WholeWords {
  static Ints add(Ints sums, Bits weights, int32_t input) {
    return add_pairs(sums, weights, input);
  }
};

typedef int16_t Value __attribute__((may_alias));

// The length leaves room for what rounding can add to an input of the greatest depth.
constexpr float kLargest = 32767, kLongest = 46000;
constexpr int64_t kMaxDepth = 1 << 17;

inline int64_t pairs(int64_t depth) { return ceil_div(depth, 2); }
inline int64_t row_words(int64_t depth) { return pairs(depth) + 2; }

inline int64_t squared_length(const Word* row, int64_t depth) {
  const Value* values = reinterpret_cast<const Value*>(row);
  int64_t total = 0;
  for (int64_t k = 0; k < depth; ++k) total += values[k] * values[k];
  return total;
}

// The scale is the least power of two that will do, so rounding a second time changes nothing.
inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  const float most = magnitude_of(row, depth).most;
  float scale = 0x1p-115f;
  while (most > kLargest * scale) scale *= 2;
  round_row<int16_t>(row, depth, 1 / scale, out);
  while (squared_length(out, depth) > kLongest * kLongest) {
    scale *= 2;
    round_row<int16_t>(row, depth, 1 / scale, out);
  }
  out[pairs(depth)] = scale;
  out[pairs(depth) + 1] = bias;
}

// Rounds a row to a length of about `longest` at most, and returns its scale.
inline float quantize_input(const float* row, int64_t depth, float longest, Word* out) {
  const Magnitude magnitude = magnitude_of(row, depth);
  const float inverse = 1 / magnitude.most;  // so that no square overflows
  Vec squares{};
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    const Vec x = load(row + k, lanes) * inverse;
    squares += x * x;
  });
  const float share = std::max(1 / kLargest, __builtin_sqrtf(sum(squares)) / longest);
  const float scale = magnitude.most * share;
  round_row<int16_t>(row, depth, 1 / scale, out);
  return scale + magnitude.poison;
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  out[pairs(depth)] = quantize_input(row, depth, kLongest, out);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  integer::multiply<PairDot>(inputs, rows, pairs(depth), blocks, columns, out);
}

constexpr Gemm kGemm = {row_words,
                        row_words,
                        encode_weights,
                        encode_input,
                        pack_rows,
                        multiply,
                        integer::peak<PairDot, 2>,
                        integer::unpack<PairDot, int16_t>,
                        nullptr,
                        0,
                        kMaxDepth};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int16

// `Gemm` in int8. Every row, of weights or of inputs, is rounded to -127..127 under a scale of
// its own, so no row's result depends on another's. The including file defines `Dot`.
#pragma once

#include "integer_tile.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int8 {

// Values are padded with zeros to groups of four.
inline int64_t groups(int64_t depth) { return ceil_div(depth, 4); }
inline int64_t weight_words(int64_t depth) { return groups(depth) + 2; }
inline int64_t input_words(int64_t depth) { return Dot::kParts * groups(depth) + 2; }

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  const int64_t words = groups(depth);
  out[words] = quantize(row, depth, 4 * words, out).scale;
  out[words + 1] = bias;
  // To add 128 to a signed byte is to flip its highest bit.
  for (int64_t k = 0; k < words; ++k) store_bits(out + k, bits_of(out + k) ^ Dot::kOffsets);
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  const int64_t words = groups(depth);
  Word* const end = out + Dot::kParts * words;
  const auto [scale, totals] = quantize(row, depth, 4 * words, end - words);
  float total = 0;
  COVER_FAST_UNROLL
  for (int place = 0; place < 4; ++place) {
    if (Dot::kOffsets >> 8 * place & 0xff) total += totals[place];
  }
  end[0] = scale;
  store_bits(end + 1, 128 * uint32_t(int64_t(total)));
  Dot::spread(end - words, words, out);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  integer::multiply<Dot>(inputs, rows, groups(depth), blocks, columns, out);
}

constexpr int64_t kMaxDepth = 1 << 17;  // so that a sum fits an int32

constexpr Gemm kGemm = {weight_words,
                        input_words,
                        encode_weights,
                        encode_input,
                        pack_rows,
                        multiply,
                        integer::peak<Dot, 4>,
                        integer::unpack<Dot, int8_t>,
                        nullptr,
                        127,
                        kMaxDepth};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int8

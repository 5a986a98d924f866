// `Products` in int8. Every row, of weights or of inputs, is rounded to -127..127 under a scale of
// its own, so no row's result depends on another's. The including file defines `Dot`.
#pragma once

#include "integer_tile.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int8 {

constexpr int kWidth = Dot::kVectors * kLanes;

// Values are padded with zeros to groups of four. An input has room for a remainder from each.
inline int64_t groups(int64_t depth) { return ceil_div(depth, 4); }
inline int64_t weight_words(int64_t depth) { return groups(depth) + 2; }
inline int64_t input_words(int64_t depth) {
  return Dot::kSaturates ? 2 * groups(depth) + 3 : groups(depth) + 2;
}

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  const int64_t words = groups(depth);
  out[words] = quantize<Dot::kWeightOffset>(row, depth, 4 * words, out);
  out[words + 1] = bias;
}

// A stored weight is at most 255, so two inputs are safe with any weights unless they add up to
// more than 128. The few groups with such a pair are parted, and their remainders take a product of
// their own. That keeps the sums exact, in far less time than widening all operands would take.
inline void part_large_pairs(Word* row, int64_t count, Word* out) {
  auto* remainders = reinterpret_cast<integer::Remainder*>(out + 1);
  uint32_t found = 0;
  int8_t* four = reinterpret_cast<int8_t*>(row);
  const auto is_large = [](int pair) { return unsigned(pair + 128) > 256; };
  for (int64_t group = 0; group < count; ++group, four += 4) {
    if (is_large(four[0] + four[1]) || is_large(four[2] + four[3])) {
      remainders[found++] = {uint16_t(group), four[1], four[3]};
      four[1] = four[3] = 0;
    }
  }
  std::memcpy(out, &found, sizeof(found));
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  const int64_t words = groups(depth);
  out[words] = quantize(row, depth, 4 * words, out);
  if (Dot::kWeightOffset) store_sum(out, 4 * words, out + words + 1);
  if (Dot::kSaturates) part_large_pairs(out, words, out + words + 2);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  integer::multiply<Dot>(inputs, rows, input_words(depth), groups(depth), blocks, columns, out);
}

constexpr int64_t kMaxDepth = 1 << 17;  // so that a sum fits an int32

constexpr Products kProducts = {weight_words,
                                input_words,
                                encode_weights,
                                encode_input,
                                pack_rows<kWidth>,
                                multiply,
                                integer::unpack<Dot, int8_t>,
                                nullptr,
                                127,
                                kMaxDepth};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int8

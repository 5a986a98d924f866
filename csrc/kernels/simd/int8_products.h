// `Products` in int8. Every row, of weights or of inputs, is rounded to -127..127 under a scale of
// its own, so no row's result depends on another's. Sums are exact, in int32.
//
// A word holds four weights of one column. The including file defines `Dot`, which adds four
// products to the sum of each of kLanes columns:
//
//     kVectors         how many vectors of columns fit in registers beside six rows
//     kWeightOffset    what is added to each weight as it is stored
//     kSaturates       whether a sum of two neighbouring products is cut off at 16 bits
//     Weights load(const Word*)
//     void add(Sums&, Weights, const int8_t* four)
//     Ints total(Sums)
#pragma once

#include "pack_rows.h"
#include "quantize.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int8 {

constexpr int kWidth = Dot::kVectors * kLanes;

// A row is its values, padded with zeros to groups of four, and two more words: the scale, and then
// the bias of a row of weights or the sum of an input's values. If sums can saturate, an input then
// has the number of its remainders, and room for one from each group.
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

// The second and the fourth input of a group, where they have been taken out of it.
struct [[gnu::may_alias]] Remainder {
  uint16_t group;
  int8_t second, fourth;
};

// A stored weight is at most 255, so two inputs are safe with any weights unless they add up to
// more than 128. The few groups with such a pair are parted, and their remainders take a product of
// their own. That keeps the sums exact, in far less time than widening all operands would take.
inline void part_large_pairs(Word* row, int64_t count, Word* out) {
  Remainder* remainders = reinterpret_cast<Remainder*>(out + 1);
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

// `list` is their number, and then the remainders.
[[gnu::always_inline]] inline void add_remainders(Dot::Sums (&sums)[Dot::kVectors],
                                                  const Word* list, const Word* panel) {
  const Remainder* next = reinterpret_cast<const Remainder*>(list + 1);
  for (uint32_t left = bits_of(list); left > 0; --left, ++next) {
    const int8_t four[4] = {0, next->second, 0, next->fourth};
    COVER_FAST_UNROLL
    for (int j = 0; j < Dot::kVectors; ++j) {
      Dot::add(sums[j], Dot::load(panel + next->group * kWidth + j * kLanes), four);
    }
  }
}

template <int kHeight>
[[gnu::noinline]] void multiply_tile(const Word* inputs, int64_t depth, const Word* panel,
                                     Fetcher<kWidth> fetch, Target out, int64_t columns) {
  const int64_t stride = input_words(depth);
  const Word* const first_weights = panel;
  Dot::Sums sums[kHeight][Dot::kVectors] = {};
  for (int64_t left = groups(depth); left > 0; --left) {
    fetch();
    Dot::Weights weights[Dot::kVectors];
    COVER_FAST_UNROLL
    for (int j = 0; j < Dot::kVectors; ++j) weights[j] = Dot::load(panel + j * kLanes);
    COVER_FAST_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      const auto* four = reinterpret_cast<const int8_t*>(inputs + i * stride);
      COVER_FAST_UNROLL
      for (int j = 0; j < Dot::kVectors; ++j) Dot::add(sums[i][j], weights[j], four);
    }
    ++inputs;
    panel += kWidth;
  }

  // Both pointers now stand at the scales.
  Vec results[kHeight][Dot::kVectors];
  COVER_FAST_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    if (Dot::kSaturates) add_remainders(sums[i], inputs + i * stride + 2, first_weights);
    const uint32_t input_sum = Dot::kWeightOffset ? bits_of(inputs + i * stride + 1) : 0;
    COVER_FAST_UNROLL
    for (int j = 0; j < Dot::kVectors; ++j) {
      const Ints exact = (Ints)((Bits)Dot::total(sums[i][j]) - Dot::kWeightOffset * input_sum);
      const Vec scale = load(panel + j * kLanes) * inputs[i * stride];
      const Vec bias = load(panel + kWidth + j * kLanes);
      results[i][j] = __builtin_convertvector(exact, Vec) * scale + bias;
    }
  }
  write_tile(results, out, columns);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  const int64_t stride = input_words(depth);
  const auto tile = [&](int64_t i, auto height, int64_t j, const Word* panel, auto fetch) {
    multiply_tile<decltype(height)::value>(inputs + i * stride, depth, panel, fetch, out.at(i, j),
                                           columns - j);
  };
  for_each_product_tile<kWidth>(rows, groups(depth), blocks, weight_words(depth), columns, tile);
}

inline void unpack(const Word* block, int64_t depth, float* out) {
  for (int64_t j = 0; j < kWidestPanel; ++j) {
    const Word* column = block + j / kWidth * kWidth * weight_words(depth) + j % kWidth;
    const float scale = column[groups(depth) * kWidth];
    for (int64_t k = 0; k < depth; ++k) {
      const uint32_t stored = bits_of(column + k / 4 * kWidth) >> k % 4 * 8;
      *out++ = int8_t(stored - Dot::kWeightOffset) * scale;
    }
  }
}

constexpr int64_t kMaxDepth = 1 << 17;  // so that a sum fits an int32

constexpr Products kProducts = {
    weight_words, input_words, encode_weights, encode_input, pack_rows<kWidth>,
    multiply,     unpack,      nullptr,        127,          kMaxDepth};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int8

// The product of rows of integers with a scale each, for int8 and for int16. Sums are exact, in
// int32.
//
// A word holds several weights of one column. After its values, a row has two more words: the
// scale, and then the bias of a row of weights or the sum of an input's values. A `Dot` adds the
// products of one word of an input to the sum of each of kLanes columns:
//
//     kVectors         how many vectors of columns fit in registers beside six rows
//     kWeightOffset    what is added to each weight as it is stored
//     kSaturates       whether a sum of two neighbouring products is cut off at 16 bits
//     Weights load(const Word*)
//     void add(Sums&, Weights, const int8_t* word)
//     Ints total(Sums)
#pragma once

#include "quantize.h"

namespace cover_fast::cpu::COVER_FAST_ISA::integer {

// The second and the fourth value of a word of int8, where they have been taken out of it. If sums
// can saturate, an input ends with the number of these, and then with them.
struct [[gnu::may_alias]] Remainder {
  uint16_t word;
  int8_t second, fourth;
};

template <class Dot>
[[gnu::always_inline]] inline void add_remainders(typename Dot::Sums (&sums)[Dot::kVectors],
                                                  const Word* list, const Word* panel) {
  const Remainder* next = reinterpret_cast<const Remainder*>(list + 1);
  for (uint32_t left = bits_of(list); left > 0; --left, ++next) {
    const int8_t four[4] = {0, next->second, 0, next->fourth};
    COVER_FAST_UNROLL
    for (int j = 0; j < Dot::kVectors; ++j) {
      Dot::add(sums[j], Dot::load(panel + (next->word * Dot::kVectors + j) * kLanes), four);
    }
  }
}

template <class Dot, int kHeight, int kWidth>
[[gnu::noinline]] void multiply_tile(const Word* inputs, int64_t stride, int64_t words,
                                     const Word* panel, Fetcher<kWidth> fetch, Target out,
                                     int64_t columns) {
  const Word* const first_weights = panel;
  typename Dot::Sums sums[kHeight][Dot::kVectors] = {};
  for (int64_t left = words; left > 0; --left) {
    fetch();
    typename Dot::Weights weights[Dot::kVectors];
    COVER_FAST_UNROLL
    for (int j = 0; j < Dot::kVectors; ++j) weights[j] = Dot::load(panel + j * kLanes);
    COVER_FAST_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      const auto* word = reinterpret_cast<const int8_t*>(inputs + i * stride);
      COVER_FAST_UNROLL
      for (int j = 0; j < Dot::kVectors; ++j) Dot::add(sums[i][j], weights[j], word);
    }
    ++inputs;
    panel += kWidth;
  }

  // Both pointers now stand at the scales.
  Vec results[kHeight][Dot::kVectors];
  COVER_FAST_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    if (Dot::kSaturates) add_remainders<Dot>(sums[i], inputs + i * stride + 2, first_weights);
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

// Inputs lie `stride` words apart, and the values of each fill `words`.
template <class Dot>
void multiply(const Word* inputs, int64_t rows, int64_t stride, int64_t words, const Word* blocks,
              int64_t columns, Target out) {
  const auto tile = [&](int64_t i, auto height, int64_t j, const Word* panel, auto fetch) {
    multiply_tile<Dot, decltype(height)::value>(inputs + i * stride, stride, words, panel, fetch,
                                                out.at(i, j), columns - j);
  };
  for_each_product_tile<Dot::kVectors * kLanes>(rows, words, blocks, words + 2, columns, tile);
}

template <class Dot, class Value>
void unpack(const Word* block, int64_t depth, float* out) {
  constexpr int64_t kWidth = Dot::kVectors * kLanes, kPerWord = sizeof(Word) / sizeof(Value);
  const int64_t words = ceil_div(depth, kPerWord);
  for (int64_t j = 0; j < kWidestPanel; ++j) {
    const Word* column = block + j / kWidth * kWidth * (words + 2) + j % kWidth;
    const float scale = column[words * kWidth];
    for (int64_t k = 0; k < depth; ++k) {
      const uint32_t word = bits_of(column + k / kPerWord * kWidth);
      const uint32_t stored = word >> k % kPerWord * 8 * sizeof(Value);
      *out++ = Value(stored - Dot::kWeightOffset) * scale;
    }
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::integer

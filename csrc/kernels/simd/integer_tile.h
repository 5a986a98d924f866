// The product of rows of integers with a scale each, for int8 and for int16. Sums are exact, in
// int32, and take the same time whatever the values.
//
// A word holds several weights of one column. After its values, a row of weights has its scale and
// its bias. An input has its scale, and then what the weights' offsets add to each of its sums. A
// `Dot` multiplies a word of each of kLanes columns by kParts words of an input:
//
//     kParts
//     kOffsets                          a word of what is added to the weights as they are stored
//     Bits part(Bits weights, int i)    what meets the input's word i
//     Ints add(Ints sums, Bits part, int32_t input)
#pragma once

#include "quantize.h"

namespace cover_fast::cpu::COVER_FAST_ISA::integer {

// Adds the products of one word of each column, whose weights are `decode` of it.
template <class Dot, int kRows, int kVectors, class Decode>
[[gnu::always_inline]] inline void add_word(typename Dot::Sums (&sums)[kRows][kVectors],
                                            const Word* inputs, int64_t stride, const Word* panel,
                                            int64_t across, const Decode& decode) {
  COVER_FAST_UNROLL
  for (int first = 0; first < kVectors; first += kPanelVectors, panel += across) {
    Bits weights[kPanelVectors];
    COVER_FAST_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) weights[j] = decode((Bits)load(panel + j * kLanes));
    COVER_FAST_UNROLL
    for (int part = 0; part < Dot::kParts; ++part) {
      for_each_sum<kRows, kPanelVectors>([&](int i, int j) {
        auto& sum = sums[i][first + j];
        sum = Dot::add(sum, Dot::part(weights[j], part), bits_of(inputs + i * stride + part));
      });
    }
  }
}

template <class Dot, int kSpread, int kRows, int kPanels>
[[gnu::noinline]] void multiply_tile(const Word* inputs, int64_t words, const Word* panel,
                                     Fetcher fetch, Target out, int64_t columns) {
  const int64_t stride = Dot::kParts * words + 2, across = kSpread * kPanel * (words + 2);
  Ints sums[kRows][kPanels * kPanelVectors] = {};
  for (int64_t left = words; left > 0; --left, inputs += Dot::kParts, panel += kPanel) {
    fetch.some<kRows, kPanels>(across);
    add_word<Dot>(sums, inputs, stride, panel, across, [&](Bits words) { return words; });
  }

  // Both pointers now stand at the scales.
  Vec results[kRows][kPanels * kPanelVectors];
  for_each_sum<kRows, kPanels * kPanelVectors>([&](int i, int j) {
    const uint32_t excess = Dot::kOffsets ? bits_of(inputs + i * stride + 1) : 0;
    const Ints exact = (Ints)((Bits)sums[i][j] - excess);
    const Word* scales = vector_at(panel, across, j);
    const Vec scale = load(scales) * inputs[i * stride];
    results[i][j] = __builtin_convertvector(exact, Vec) * scale + load(scales + kPanel);
  });
  write_tile(results, out, columns);
}

// The values of a row of weights fill `words`. Only every kSpread-th panel is part of the matrix.
template <class Dot, int kSpread = 1>
void multiply(const Word* inputs, int64_t rows, int64_t words, const Word* blocks, int64_t columns,
              Target out) {
  const int64_t stride = Dot::kParts * words + 2, row_words = kSpread * (words + 2);
  const auto tile = [&](int64_t i, auto height, int64_t j, auto panels, Fetcher fetch) {
    multiply_tile<Dot, kSpread, height(), panels()>(
        inputs + i * stride, words, blocks + j * row_words, fetch, out.at(i, j), columns - j);
  };
  for_each_product_tile(rows, stride, blocks, row_words, columns, tile);
}

template <class Dot, class Value>
void unpack(const Word* block, int64_t depth, float* out) {
  constexpr int64_t kPerWord = sizeof(Word) / sizeof(Value);
  const int64_t words = ceil_div(depth, kPerWord);
  for (int64_t j = 0; j < kWidestPanel; ++j) {
    const Word* column = block + j / kPanel * kPanel * (words + 2) + j % kPanel;
    const float scale = column[words * kPanel];
    for (int64_t k = 0; k < depth; ++k) {
      const uint32_t word = bits_of(column + k / kPerWord * kPanel) ^ Dot::kOffsets;
      *out++ = Value(word >> k % kPerWord * 8 * sizeof(Value)) * scale;
    }
  }
}

// `Gemm::peak` of a `Dot` whose words hold so many weights.
template <class Dot, int kPerWord>
int64_t peak(int64_t rounds) {
  const auto add = [&](auto sums, Bits operand) { return Dot::add(sums, operand, 1); };
  return repeat_in_registers<typename Dot::Sums, Bits>(rounds, add) * kPerWord / Dot::kParts;
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::integer

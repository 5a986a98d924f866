// `Products` in int8. Every row, of weights or of inputs, is rounded to -127..127 under a scale of
// its own, so no row's result depends on another's. Sums are exact, in int32.
//
// A word holds four weights of one column. The including file defines `Dot`, which adds four
// products to the sum of each of kLanes columns:
//
//     Input            the type in which it wants an input's values
//     kVectors         how many vectors of columns fit in registers beside six rows
//     kWeightOffset    what is added to each weight as it is stored
//     Weights load(const Word*)
//     void add(Sums&, Weights, const Input* four)
//     Ints total(Sums)
#pragma once

#include "pack_rows.h"
#include "quantize.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int8 {

using Input = Dot::Input;
constexpr int kWidth = Dot::kVectors * kLanes;

// A row is its values, padded with zeros to groups of four, and two more words: the scale, and then
// the bias of a row of weights or the sum of an input's values.
inline int64_t groups(int64_t depth) { return ceil_div(depth, 4); }
inline int64_t weight_words(int64_t depth) { return groups(depth) + 2; }
inline int64_t input_words(int64_t depth) { return groups(depth) * sizeof(Input) + 2; }

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  const int64_t words = groups(depth);
  out[words] = quantize<int8_t, Dot::kWeightOffset>(row, depth, 4 * words, out);
  out[words + 1] = bias;
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  const int64_t size = 4 * groups(depth), words = groups(depth) * sizeof(Input);
  out[words] = quantize<Input>(row, depth, size, out);
  if (Dot::kWeightOffset) store_sum<Input>(out, size, out + words + 1);
}

template <int kHeight>
[[gnu::noinline]] void multiply_tile(const Word* inputs, int64_t depth, const Word* panel,
                                     Fetcher<kWidth> fetch, Target out, int64_t columns) {
  const int64_t stride = input_words(depth);
  Dot::Sums sums[kHeight][Dot::kVectors] = {};
  for (int64_t left = groups(depth); left > 0; --left) {
    fetch();
    Dot::Weights weights[Dot::kVectors];
    COVER_FAST_UNROLL
    for (int j = 0; j < Dot::kVectors; ++j) weights[j] = Dot::load(panel + j * kLanes);
    COVER_FAST_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      const auto* four = reinterpret_cast<const Input*>(inputs + i * stride);
      COVER_FAST_UNROLL
      for (int j = 0; j < Dot::kVectors; ++j) Dot::add(sums[i][j], weights[j], four);
    }
    inputs += sizeof(Input), panel += kWidth;
  }

  // Both pointers now stand at the scales.
  Vec results[kHeight][Dot::kVectors];
  COVER_FAST_UNROLL
  for (int i = 0; i < kHeight; ++i) {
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
  for_each_product_tile<kWidth>(rows, stride, blocks, weight_words(depth), columns, tile);
}

constexpr int64_t kMaxDepth = 1 << 17;  // so that a sum fits an int32

constexpr Products kProducts = {weight_words,      input_words, encode_weights, encode_input,
                                pack_rows<kWidth>, multiply,    kMaxDepth};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int8

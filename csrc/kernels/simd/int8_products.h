// `Products` in int8. Every row, of weights or of inputs, is rounded to -127..127 under a scale of
// its own, so no row's result depends on another's. Sums are exact, in int32.
//
// A word holds four weights of one column. The including file defines `Dot`, which adds four
// products to the sum of each of kLanes columns:
//
//     Input            the type in which it wants an input's values
//     kVectors         how many vectors of columns fit in registers beside six rows
//     kWeightOffset    what `load` adds to each weight
//     Weights load(const Word*)
//     void add(Sums&, Weights, const Input* four)
//     Ints total(Sums)
#pragma once

#include "pack_rows.h"
#include "tile.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int8 {

using Input = Dot::Input;
constexpr int kRows = 6, kWidth = Dot::kVectors * kLanes;

// A row is its values, padded with zeros to groups of four, and two more words: the scale, and then
// the bias of a row of weights or the sum of an input's values.
inline int64_t groups(int64_t depth) { return ceil_div(depth, 4); }
inline int64_t weight_words(int64_t depth) { return groups(depth) + 2; }
inline int64_t input_words(int64_t depth) { return groups(depth) * sizeof(Input) + 2; }

// Writes the values and the scale, and returns the values' sum.
template <class Value>
inline int32_t quantize(const float* row, int64_t depth, Word* out) {
  Vec magnitude{}, poison{};
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    const Vec x = load(row + k, lanes);
    magnitude = at_least(magnitude, abs(x));
    poison += x * 0.f;  // NaN for a NaN or an infinity, which must show in the result
  });
  const float most = std::max(max(magnitude), 1e-30f), inverse = 127 / most;

  Word* scale = out + groups(depth) * sizeof(Value);
  std::fill(scale - sizeof(Value), scale, 0);
  *scale = most / 127 + sum(poison);
  auto* values = reinterpret_cast<unsigned char*>(out);
  uint32_t total = 0;
  for (int64_t k = 0; k < depth; ++k) {
    const float rounded = row[k] * inverse + 0x1.8p23f;  // has the integer in its lowest bits
    uint32_t bits;
    std::memcpy(&bits, &rounded, sizeof(bits));
    const auto value = static_cast<Value>(bits);
    std::memcpy(values + k * sizeof(Value), &value, sizeof(Value));
    total += value;
  }
  return total;
}

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  quantize<int8_t>(row, depth, out);
  out[weight_words(depth) - 1] = bias;
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  const int32_t total = quantize<Input>(row, depth, out);
  std::memcpy(out + input_words(depth) - 1, &total, sizeof(total));
}

// Fetches the weights at `upcoming`, as many as it reads.
template <int kHeight>
[[gnu::noinline]] void multiply_tile(const Word* inputs, int64_t depth, const Word* panel,
                                     const Word* upcoming, Target out, int64_t columns) {
  const int64_t stride = input_words(depth);
  Dot::Sums sums[kHeight][Dot::kVectors] = {};
  for (int64_t left = groups(depth); left > 0; --left) {
    COVER_FAST_UNROLL
    for (int j = 0; j < kWidth; j += kLine) __builtin_prefetch(upcoming + j, 0, 2);
    Dot::Weights weights[Dot::kVectors];
    COVER_FAST_UNROLL
    for (int j = 0; j < Dot::kVectors; ++j) weights[j] = Dot::load(panel + j * kLanes);
    COVER_FAST_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      const auto* four = reinterpret_cast<const Input*>(inputs + i * stride);
      COVER_FAST_UNROLL
      for (int j = 0; j < Dot::kVectors; ++j) Dot::add(sums[i][j], weights[j], four);
    }
    inputs += sizeof(Input), panel += kWidth, upcoming += kWidth;
  }

  // Both pointers now stand at the scales.
  Vec results[kHeight][Dot::kVectors];
  COVER_FAST_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    uint32_t input_sum;
    std::memcpy(&input_sum, inputs + i * stride + 1, sizeof(input_sum));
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
  // Inputs stay in L2 and a panel in L1 or L2, while the weights pass once for each band of rows.
  constexpr int64_t kBandWords = 48 * 1024, kAhead = 1024;
  const int64_t stride = input_words(depth), bands = ceil_div(rows * stride, kBandWords);
  const int64_t height = round_up(ceil_div(rows, bands), kRows);
  for (int64_t first = 0; first < rows; first += height) {
    for (int64_t j = 0; j < columns; j += kWidth) {
      const Word* panel = blocks + j * weight_words(depth);
      for_each_tile<kRows>(
          std::min(rows, first + height),
          [&](int64_t i, auto size) {
            multiply_tile<decltype(size)::value>(inputs + i * stride, depth, panel, panel + kAhead,
                                                 out.at(i, j), columns - j);
          },
          first);
    }
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int8

namespace cover_fast::cpu::COVER_FAST_ISA {

const Products kInt8 = {int8::weight_words, int8::input_words,       int8::encode_weights,
                        int8::encode_input, pack_rows<int8::kWidth>, int8::multiply};

}  // namespace cover_fast::cpu::COVER_FAST_ISA

// `Gemm` of int16 inputs and int16 weights, which mostly read only the weights' high bytes.
//
// A single step reads each weight for one product, so its time is that of the bytes. The low bytes
// matter only to an input that is long enough to magnify them. A row of weights is therefore two
// rows of int8 with a scale each, and the second is added for the inputs that need it.
#pragma once

#include "int16_products.h"
#include "int8_products.h"

namespace cover_fast::cpu::COVER_FAST_ISA::split {

// The standard deviation of the error that leaving out the low bytes may add to a gate.
constexpr float kTolerance = 0.02f;

// A word of weights meets two words of an input, (x0, x1) and (x2, x3). So its bytes are stored as
// w0 w2 w1 w3, and each pair of them is widened from its own half of two int16.
struct ByteDot : int16::PairDot {
  static constexpr int kParts = 2;

  static Bits part(Bits weights, int index) {
    return (Bits)((Shorts)((UnsignedShorts)weights << (index ? 0 : 8)) >> 8);
  }
};

constexpr int kPlaces[] = {0, 2, 1, 3};

inline int64_t half_words(int64_t depth) { return int8::groups(depth) + 2; }
inline int64_t weight_words(int64_t depth) { return 2 * half_words(depth); }
inline int64_t input_words(int64_t depth) { return int16::row_words(round_up(depth, 4)); }

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  const int64_t words = int8::groups(depth), half = half_words(depth);
  const float most = magnitude_of(row, depth).most;
  std::fill_n(out, 2 * half, 0.f);
  auto *high = reinterpret_cast<int8_t*>(out), *low = reinterpret_cast<int8_t*>(out + half);
  for (int64_t k = 0; k < depth; ++k) {
    const int value = __builtin_rintf(row[k] * (127 * 256 / most));
    high[k / 4 * 4 + kPlaces[k % 4]] = (value + 128) >> 8;
    low[k / 4 * 4 + kPlaces[k % 4]] = int8_t(value);
  }
  out[words] = most / 127;
  out[words + 1] = bias;
  out[half + words] = most / 127 / 256;
}

// After its scale, an input has its Euclidean length.
inline void encode_input(const float* row, int64_t depth, Word* out) {
  const int64_t words = ByteDot::kParts * int8::groups(depth);
  // Rounding at most doubles a value, and so the row's length.
  const float longest = 0x1p30f / (128 * __builtin_sqrtf(depth));
  out[words - 1] = 0;
  out[words] = int16::quantize_input(row, depth, longest, out);
  out[words + 1] = out[words] * __builtin_sqrtf(int16::squared_length(out, depth));
}

// The length of input from which the low bytes of a block's weights matter.
inline float longest_for_high_bytes(const Word* block, int64_t depth) {
  Vec scale{};
  for (int64_t j = 0; j < kWidestPanel; j += kLanes) {
    const Word* column = block + j / kPanel * kPanel * weight_words(depth) + j % kPanel;
    scale = at_least(scale, load(column + int8::groups(depth) * kPanel));
  }
  return kTolerance * __builtin_sqrtf(12) / max(scale);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  const int64_t words = int8::groups(depth), stride = input_words(depth);
  integer::multiply<ByteDot, 2>(inputs, rows, words, blocks, columns, out);
  out.accumulate = true;
  for (int64_t j = 0; j < columns; j += kWidestPanel) {
    const Word* block = blocks + j * weight_words(depth);
    const Word* low = block + kPanel * half_words(depth);
    const float longest = longest_for_high_bytes(block, depth);
    for (int64_t first = 0, last = 0; first < rows; first = ++last) {
      while (last < rows && inputs[(last + 1) * stride - 1] > longest) ++last;
      if (last == first) continue;
      integer::multiply<ByteDot, 2>(inputs + first * stride, last - first, words, low,
                                    std::min(kWidestPanel, columns - j), out.at(first, j));
    }
  }
}

inline void unpack(const Word* block, int64_t depth, float* out) {
  const int64_t half = half_words(depth) * kPanel;
  for (int64_t j = 0; j < kWidestPanel; ++j) {
    const Word* high = block + j / kPanel * 2 * half + j % kPanel;
    const Word* low = high + half;
    for (int64_t k = 0; k < depth; ++k) {
      const auto byte = [&](const Word* column) {
        return int8_t(bits_of(column + k / 4 * kPanel) >> 8 * kPlaces[k % 4]);
      };
      *out++ = (256 * byte(high) + byte(low)) * low[int8::groups(depth) * kPanel];
    }
  }
}

constexpr Gemm kGemm = {weight_words,
                        input_words,
                        encode_weights,
                        encode_input,
                        pack_rows,
                        multiply,
                        integer::peak<ByteDot, 4>,
                        unpack,
                        nullptr,
                        0,
                        int8::kMaxDepth};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::split

// `Products` of int8 weights and int16 inputs. They read half the bytes that int16 does, for inputs
// whose range is not known. Weights are rounded as in int8_products.h, and inputs as in
// int16_products.h, to a length that keeps any sum within an int32.
#pragma once

#include "int16_products.h"
#include "int8_products.h"

namespace cover_fast::cpu::COVER_FAST_ISA::mixed {

// A word of weights meets two words of an input, (x0, x1) and (x2, x3). So its bytes are stored as
// w0 w2 w1 w3, and each pair of them is widened from its own half of two int16.
struct MixedDot : int16::PairDot {
  static constexpr int kParts = 2;

  static Bits part(Bits weights, int index) {
    return (Bits)((Shorts)((UnsignedShorts)weights << (index ? 0 : 8)) >> 8);
  }
};

inline int64_t input_words(int64_t depth) { return int16::row_words(round_up(depth, 4)); }

inline void swap_middle_bytes(Word* words, int64_t count) {
  auto* bytes = reinterpret_cast<int8_t*>(words);
  for (int64_t k = 0; k < count; ++k) std::swap(bytes[4 * k + 1], bytes[4 * k + 2]);
}

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  const int64_t words = int8::groups(depth);
  out[words] = quantize(row, depth, 4 * words, out);
  out[words + 1] = bias;
  swap_middle_bytes(out, words);
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  const int64_t words = MixedDot::kParts * int8::groups(depth);
  // Rounding at most doubles a value, and so the row's length.
  const float longest = 0x1p30f / (127 * __builtin_sqrtf(depth));
  out[words - 1] = 0;
  out[words] = int16::quantize_input(row, depth, longest, out);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  integer::multiply<MixedDot>(inputs, rows, int8::groups(depth), blocks, columns, out);
}

inline void unpack(const Word* block, int64_t depth, float* out) {
  const int64_t words = int8::groups(depth);
  std::vector<Word> in_order(block, block + kWidestPanel * (words + 2));
  for (int64_t j = 0; j < kWidestPanel; j += kPanel) {
    swap_middle_bytes(&in_order[j * (words + 2)], words * kPanel);
  }
  integer::unpack<MixedDot, int8_t>(in_order.data(), depth, out);
}

constexpr Products kProducts = {int8::weight_words,
                                input_words,
                                encode_weights,
                                encode_input,
                                pack_rows,
                                multiply,
                                integer::peak<MixedDot, 4>,
                                unpack,
                                nullptr,
                                0,
                                int8::kMaxDepth};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::mixed

// `Products` in float32. The bias is one more weight, which meets a 1 at the end of the input.
#pragma once

#include "matmul.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::float32 {

inline int64_t words(int64_t depth) { return depth + 1; }

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  *std::copy_n(row, depth, out) = bias;
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  encode_weights(row, depth, 1, out);
}

// At full depth, so that the weights are read once and in order.
inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  const Matrix a = dense(inputs, rows, words(depth));
  const Panels b{const_cast<Word*>(blocks), a.columns, columns};
  const int64_t height = round_up(ceil_div(rows, ceil_div(rows, kBlockRows / 2)), kTileRows);
  for (int64_t i = 0; i < rows; i += height) {
    multiply_block(a.block(i, 0, height, a.columns), b, 0, out.at(i, 0));
  }
}

constexpr Products kProducts = {words,   words, encode_weights, encode_input, pack_rows<kPanel>,
                                multiply};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::float32

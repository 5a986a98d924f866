// A linear layer whose weights are packed once, in memory that belongs to the caller.
#pragma once

#include "kernels/products.h"
#include "kernels/runtime.h"
#include "layers/affine.h"

namespace cover_fast::cpu {

// The outputs come in blocks of kWidestPanel, which is the unit that threads divide.
struct Packed {
  const Gemm* gemm = nullptr;
  int64_t outputs = 0, depth = 0;
  Word* data = nullptr;

  int64_t blocks() const { return ceil_div(outputs, kWidestPanel); }
  int64_t row_words() const { return gemm->weight_words(depth); }
  int64_t block_words() const { return kWidestPanel * row_words(); }
  int64_t words() const { return blocks() * block_words(); }
  int64_t input_words() const { return gemm->input_words(depth); }
  Word* block(int64_t index) const { return data + index * block_words(); }

  void pack(const Affine& layer) const;

  // Takes the blocks from `begin` to `end` on the caller's thread. They go to their own columns.
  void multiply(const Word* inputs, int64_t rows, int64_t begin, int64_t end, Target out) const;

  // What one block of a product with so many rows costs, as `parallel_for` counts. To read the
  // weights takes as long as a few rows do.
  int64_t block_cost(int64_t rows) const { return block_words() * (rows + 4) / 4; }
};

// Encodes the rows from `begin` to `end` of a layer, one after the other. Throws
// std::invalid_argument if the precision cannot hold them.
void encode_rows(const Gemm& gemm, const Affine& layer, int64_t begin, int64_t end, Word* out);

}  // namespace cover_fast::cpu

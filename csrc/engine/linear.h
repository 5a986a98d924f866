// A linear layer whose weights are packed once, and the inputs that it takes.
#pragma once

#include "engine/array.h"
#include "engine/pool.h"
#include "engine/weights.h"
#include "layers/packed.h"

namespace cover_fast::cpu::engine {

// Rows of activations, encoded for one kind of product. Several layers can read them.
class Inputs {
 public:
  Inputs() = default;
  Inputs(const Gemm& gemm, int64_t depth, int64_t rows = 0)
      : gemm_(&gemm), depth_(depth), words_(gemm.input_words(depth)) {
    reserve(rows);
  }
  // Row i is the `depth` floats at row_of(i).
  template <class RowOf>
  Inputs(const Gemm& gemm, int64_t depth, int64_t rows, const RowOf& row_of)
      : Inputs(gemm, depth, rows) {
    for_each(rows, 2 * depth, [&](int64_t row) { set(row, row_of(row)); });
  }
  // The rows of a matrix of embeddings.
  Inputs(const Gemm& gemm, const Affine& matrix);

  void reserve(int64_t rows) { words_.reserve(rows); }
  void set(int64_t row, const float* values) const {
    gemm_->encode_input(values, depth_, words_[row]);
  }
  void copy(int64_t row, const Inputs& other, int64_t from) const { words_.set(row, other[from]); }
  void upcast(int64_t row, const Word* weights) const {
    gemm_->upcast(weights, depth_, words_[row]);
  }
  const Word* operator[](int64_t row) const { return words_[row]; }

 private:
  const Gemm* gemm_ = nullptr;
  int64_t depth_ = 0;
  Table<Word> words_;
};

// Encoded weights that are not packed, so that any of their rows can be.
class Rows {
 public:
  Rows() = default;
  Rows(const Gemm& gemm, const Affine& layer);

  const Word* operator[](int64_t row) const { return words_[row]; }

 private:
  friend class Linear;
  const Gemm* gemm_ = nullptr;
  int64_t depth_ = 0;
  Table<Word> words_;
};

class Linear {
 public:
  Linear() = default;
  Linear(const Gemm& gemm, const Affine& layer);
  // The layer of the outputs `chosen` alone.
  Linear(const Rows& rows, const Ids& chosen);

  const Gemm& gemm() const { return *packed_.gemm; }
  const Packed& packed() const { return packed_; }
  int64_t outputs() const { return packed_.outputs; }
  int64_t depth() const { return packed_.depth; }

  void apply(const Word* inputs, int64_t rows, Target out) const;
  Table<float> apply(const Inputs& inputs, int64_t rows) const;
  // On the caller's thread. `first` is a multiple of kWidestPanel, and goes to column 0 of `out`.
  void apply_columns(const Word* inputs, int64_t rows, int64_t first, int64_t count,
                     Target out) const;

 private:
  Linear(const Gemm& gemm, int64_t outputs, int64_t depth);

  Packed packed_;
  Array<Word> memory_;
};

struct Product {
  const Linear* layer;
  const Word* inputs;
  int64_t rows;
  Target out;
};

// Takes products that do not depend on each other, with one barrier for all. A thread always takes
// the same columns of a layer, whose weights may thus stay in its own cache.
void multiply(const Product* gemm, int64_t count);

inline Target into(const Table<float>& table, int64_t column = 0, bool accumulate = false) {
  return {table[0] + column, table.width(), accumulate};
}

}  // namespace cover_fast::cpu::engine

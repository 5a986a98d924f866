// A linear layer whose weights are packed once, and the inputs that it takes.
#pragma once

#include "engine/array.h"
#include "kernels/products.h"
#include "kernels/runtime.h"

namespace cover_fast::cpu::engine {

// Calls body(row) for each row, on several threads if there is enough to do.
template <class Body>
void for_each_row(int64_t rows, int64_t cost, const Body& body) {
  parallel_for(rows, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

// A layer as the caller holds it.
struct Affine {
  const float* weight;  // [outputs, depth]
  const float* bias;    // [outputs], or null
  int64_t outputs, depth;
};

// Rows of activations, encoded for one kind of product. Several layers can read them.
class Inputs {
 public:
  Inputs() = default;
  Inputs(const Products& products, int64_t rows, int64_t depth)
      : products_(&products),
        depth_(depth),
        words_(rows, products.input_words(depth), Pages::kHuge) {}
  Inputs(const Products& products, const Matrix& x) : Inputs(products, x.rows, x.columns) {
    for_each_row(x.rows, depth_, [&](int64_t row) { set(row, x.data + row * x.row_stride); });
  }

  void set(int64_t row, const float* values) const {
    products_->encode_input(values, depth_, words_[row]);
  }
  void copy(int64_t row, const Inputs& other, int64_t from) const { words_.set(row, other[from]); }
  const Word* operator[](int64_t row) const { return words_[row]; }

 private:
  const Products* products_ = nullptr;
  int64_t depth_ = 0;
  Table<Word> words_;
};

// Encoded weights that are not packed, so that any of their rows can be.
class Rows {
 public:
  Rows() = default;
  Rows(const Products& products, const Affine& layer);

  const Word* operator[](int64_t row) const { return words_[row]; }

 private:
  Table<Word> words_;
};

class Linear {
 public:
  Linear() = default;
  Linear(const Products& products, const Affine& layer);
  // The layer of the outputs `chosen` alone.
  Linear(const Linear& whole, const Rows& rows, const int32_t* chosen, int64_t count);

  int64_t outputs() const { return outputs_; }
  int64_t depth() const { return depth_; }

  // A thread always takes the same columns, whose weights may thus stay in its own cache.
  void apply(const Word* inputs, int64_t rows, Target out) const;
  void apply(const Matrix& x, Target out) const;
  // On the caller's thread. `first` is a multiple of kWidestPanel, and goes to column 0 of `out`.
  void apply_columns(const Word* inputs, int64_t rows, int64_t first, int64_t count,
                     Target out) const;

 private:
  Linear(const Products& products, int64_t outputs, int64_t depth);

  const Products* products_ = nullptr;
  int64_t outputs_ = 0, depth_ = 0;
  Table<Word> packed_;
};

}  // namespace cover_fast::cpu::engine

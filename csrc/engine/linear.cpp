#include "engine/linear.h"

namespace cover_fast::cpu::engine {
namespace {

void encode(const Products& products, const Affine& layer, int64_t row, Word* out) {
  const float bias = layer.bias ? layer.bias[row] : 0;
  products.encode_weights(layer.weight + row * layer.depth, layer.depth, bias, out);
}

int64_t blocks_of(int64_t outputs) { return ceil_div(outputs, kWidestPanel); }

}  // namespace

Rows::Rows(const Products& products, const Affine& layer)
    : words_(layer.outputs, products.weight_words(layer.depth), Pages::kHuge) {
  for_each_row(layer.outputs, layer.depth,
               [&](int64_t row) { encode(products, layer, row, words_[row]); });
}

Linear::Linear(const Products& products, int64_t outputs, int64_t depth)
    : products_(&products),
      outputs_(outputs),
      depth_(depth),
      packed_(round_up(outputs, kWidestPanel), products.weight_words(depth), Pages::kHuge) {}

Linear::Linear(const Products& products, const Affine& layer)
    : Linear(products, layer.outputs, layer.depth) {
  parallel_for(blocks_of(outputs_), kWidestPanel * depth_, [&](int64_t begin, int64_t end) {
    const Table<Word> encoded(kWidestPanel, packed_.width());
    for (int64_t first = begin * kWidestPanel; first < end * kWidestPanel; first += kWidestPanel) {
      const int64_t count = std::min(kWidestPanel, outputs_ - first);
      const Word* rows[kWidestPanel];
      for (int64_t i = 0; i < count; ++i) {
        encode(products, layer, first + i, encoded[i]);
        rows[i] = encoded[i];
      }
      products.pack(rows, count, packed_.width(), packed_[first]);
    }
  });
}

Linear::Linear(const Linear& whole, const Rows& rows, const int32_t* chosen, int64_t count)
    : Linear(*whole.products_, count, whole.depth_) {
  for_each_row(blocks_of(count), kWidestPanel * packed_.width(), [&](int64_t block) {
    const int64_t first = block * kWidestPanel, size = std::min(kWidestPanel, count - first);
    const Word* some[kWidestPanel];
    for (int64_t i = 0; i < size; ++i) some[i] = rows[chosen[first + i]];
    products_->pack(some, size, packed_.width(), packed_[first]);
  });
}

void Linear::apply_columns(const Word* inputs, int64_t rows, int64_t first, int64_t count,
                           Target out) const {
  products_->multiply(inputs, rows, depth_, packed_[first], count, out);
}

void Linear::apply(const Word* inputs, int64_t rows, Target out) const {
  const int64_t cost = kWidestPanel * packed_.width() * rows;
  parallel_for(blocks_of(outputs_), cost, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kWidestPanel, last = std::min(end * kWidestPanel, outputs_);
    apply_columns(inputs, rows, first, last - first, out.at(0, first));
  });
}

void Linear::apply(const Matrix& x, Target out) const {
  apply(Inputs(*products_, x)[0], x.rows, out);
}

}  // namespace cover_fast::cpu::engine

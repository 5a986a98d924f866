#include "engine/linear.h"

#include <stdexcept>

namespace cover_fast::cpu::engine {
namespace {

// A thread's share of a product is cut into pieces if its weights may not all stay in the cache, or
// if it is long enough for another thread's help to be worth asking for.
constexpr int64_t kCachedWords = 1 << 17, kLongWork = 1 << 21, kPieces = 16;

int64_t blocks_of(int64_t outputs) { return ceil_div(outputs, kWidestPanel); }

// Calls body(row, weights) for the rows from `begin` to `end`.
template <class Body>
void read_rows(const Affine& layer, int64_t begin, int64_t end, const Body& body) {
  Floats weights(layer.depth);
  for (int64_t row = begin; row < end; ++row) {
    layer.read(row, 0, layer.depth, weights.data());
    body(row, weights.data());
  }
}

void encode_rows(const Products& products, const Affine& layer, int64_t begin, int64_t end,
                 Word* out) {
  if (layer.depth > products.max_depth) {
    throw std::invalid_argument("the model is too wide for this precision");
  }
  read_rows(layer, begin, end, [&](int64_t row, const float* weights) {
    products.encode_weights(weights, layer.depth, layer.bias.empty() ? 0 : layer.bias[row],
                            out + (row - begin) * products.weight_words(layer.depth));
  });
}

}  // namespace

Inputs::Inputs(const Products& products, const Affine& matrix)
    : Inputs(products, matrix.depth, matrix.outputs) {
  parallel_for(matrix.outputs, depth_, [&](int64_t begin, int64_t end) {
    read_rows(matrix, begin, end, [&](int64_t row, const float* values) { set(row, values); });
  });
}

Rows::Rows(const Products& products, const Affine& layer)
    : products_(&products),
      depth_(layer.depth),
      words_(layer.outputs, products.weight_words(depth_), Pages::kHuge) {
  parallel_for(layer.outputs, depth_, [&](int64_t begin, int64_t end) {
    encode_rows(products, layer, begin, end, words_[begin]);
  });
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
    const Word* rows[kWidestPanel];
    for (int64_t i = 0; i < kWidestPanel; ++i) rows[i] = encoded[i];
    for (int64_t first = begin * kWidestPanel; first < end * kWidestPanel; first += kWidestPanel) {
      const int64_t count = std::min(kWidestPanel, outputs_ - first);
      encode_rows(products, layer, first, first + count, encoded[0]);
      products.pack(rows, count, packed_.width(), packed_[first]);
    }
  });
}

Linear::Linear(const Rows& rows, const Ids& chosen)
    : Linear(*rows.products_, chosen.size(), rows.depth_) {
  for_each(blocks_of(outputs_), kWidestPanel * packed_.width(), [&](int64_t block) {
    const int64_t first = block * kWidestPanel, count = std::min(kWidestPanel, outputs_ - first);
    const Word* some[kWidestPanel];
    for (int64_t i = 0; i < count; ++i) {
      some[i] = rows.words_[chosen[first + i]];
      for (int64_t k = 0; k < packed_.width(); k += 16) __builtin_prefetch(some[i] + k, 0, 2);
    }
    products_->pack(some, count, packed_.width(), packed_[first]);
  });
}

void Linear::apply_columns(const Word* inputs, int64_t rows, int64_t first, int64_t count,
                           Target out) const {
  if (rows > 0 && count > 0) products_->multiply(inputs, rows, depth_, packed_[first], count, out);
}

void Linear::apply(const Word* inputs, int64_t rows, Target out) const {
  const Product product{this, inputs, rows, out};
  multiply(&product, 1);
}

Table<float> Linear::apply(const Inputs& inputs, int64_t rows) const {
  Table<float> y(rows, outputs_, Pages::kHuge);
  apply(inputs[0], rows, into(y));
  return y;
}

void multiply(const Product* products, int64_t count) {
  const int64_t shares = thread_count();
  int64_t cost = 0, words = 0;
  for (int64_t i = 0; i < count; ++i) {
    cost += products[i].layer->words() * products[i].rows;
    words += products[i].rows ? products[i].layer->words() : 0;
  }
  const auto take = [&](const Product& product, int64_t share, int64_t piece, int64_t pieces) {
    const auto& [layer, inputs, rows, out, backwards] = product;
    const int64_t blocks = blocks_of(layer->outputs()), start = blocks * share / shares;
    const int64_t size = blocks * (share + 1) / shares - start;
    const int64_t at = backwards ? pieces - 1 - piece : piece;
    const int64_t first = (start + size * at / pieces) * kWidestPanel;
    const int64_t last =
        std::min((start + size * (at + 1) / pieces) * kWidestPanel, layer->outputs());
    layer->apply_columns(inputs, rows, first, last - first, out.at(0, first));
  };
  if (words / shares < kCachedWords && (shares == 1 || cost / shares < kLongWork)) {
    for_each(shares, 2 * cost / shares, [&](int64_t share) {
      for (int64_t i = 0; i < count; ++i) take(products[i], share, 0, 1);
    });
    return;
  }
  Shares pieces(shares, count * kPieces);
  for_each(shares, cost, [&](int64_t own) {
    pieces.work(own, [&](int64_t share, int64_t i) {
      take(products[i / kPieces], share, i % kPieces, kPieces);
    });
  });
}

}  // namespace cover_fast::cpu::engine

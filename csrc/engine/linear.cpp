#include "engine/linear.h"

namespace cover_fast::cpu::engine {
namespace {

// A thread's share of a product is cut into pieces if its weights may not all stay in the cache, or
// if it is long enough for another thread's help to be worth asking for.
constexpr int64_t kCachedWords = 1 << 17, kLongWork = 1 << 21, kPieces = 16;

}  // namespace

Inputs::Inputs(const Gemm& gemm, const Affine& matrix)
    : Inputs(gemm, matrix.depth, matrix.outputs) {
  parallel_for(matrix.outputs, depth_, [&](int64_t begin, int64_t end) {
    Floats values(depth_);
    for (int64_t row = begin; row < end; ++row) {
      matrix.read(row, 0, depth_, values.data());
      set(row, values.data());
    }
  });
}

Rows::Rows(const Gemm& gemm, const Affine& layer)
    : gemm_(&gemm),
      depth_(layer.depth),
      words_(layer.outputs, gemm.weight_words(depth_), Pages::kHuge) {
  parallel_for(layer.outputs, depth_, [&](int64_t begin, int64_t end) {
    encode_rows(gemm, layer, begin, end, words_[begin]);
  });
}

Linear::Linear(const Gemm& gemm, int64_t outputs, int64_t depth)
    : packed_{&gemm, outputs, depth}, memory_(packed_.words(), Pages::kHuge) {
  packed_.data = memory_.data();
}

Linear::Linear(const Gemm& gemm, const Affine& layer) : Linear(gemm, layer.outputs, layer.depth) {
  packed_.pack(layer);
}

Linear::Linear(const Rows& rows, const Ids& chosen)
    : Linear(*rows.gemm_, chosen.size(), rows.depth_) {
  const int64_t words = packed_.row_words();
  for_each(packed_.blocks(), packed_.block_words(), [&](int64_t block) {
    const int64_t first = block * kWidestPanel, count = std::min(kWidestPanel, outputs() - first);
    const Word* some[kWidestPanel];
    for (int64_t i = 0; i < count; ++i) {
      some[i] = rows[chosen[first + i]];
      for (int64_t k = 0; k < words; k += 16) __builtin_prefetch(some[i] + k, 0, 2);
    }
    gemm().pack(some, count, words, packed_.block(block));
  });
}

void Linear::apply_columns(const Word* inputs, int64_t rows, int64_t first, int64_t count,
                           Target out) const {
  if (rows == 0 || count == 0) return;
  gemm().multiply(inputs, rows, depth(), packed_.block(first / kWidestPanel), count, out);
}

void Linear::apply(const Word* inputs, int64_t rows, Target out) const {
  const Product product{this, inputs, rows, out};
  multiply(&product, 1);
}

Table<float> Linear::apply(const Inputs& inputs, int64_t rows) const {
  Table<float> y(rows, outputs(), Pages::kHuge);
  apply(inputs[0], rows, into(y));
  return y;
}

void multiply(const Product* gemm, int64_t count) {
  const int64_t shares = thread_count();
  int64_t cost = 0, words = 0;
  for (int64_t i = 0; i < count; ++i) {
    cost += gemm[i].layer->packed().words() * gemm[i].rows;
    words += gemm[i].rows ? gemm[i].layer->packed().words() : 0;
  }
  const auto take = [&](const Product& product, int64_t share, int64_t piece, int64_t pieces) {
    const Packed& packed = product.layer->packed();
    const int64_t start = packed.blocks() * share / shares;
    const int64_t size = packed.blocks() * (share + 1) / shares - start;
    const int64_t begin = start + size * piece / pieces, end = start + size * (piece + 1) / pieces;
    packed.multiply(product.inputs, product.rows, begin, end, product.out);
  };
  if (words / shares < kCachedWords && (shares == 1 || cost / shares < kLongWork)) {
    for_each(shares, 2 * cost / shares, [&](int64_t share) {
      for (int64_t i = 0; i < count; ++i) take(gemm[i], share, 0, 1);
    });
    return;
  }
  Shares pieces(shares, count * kPieces);
  for_each(shares, cost, [&](int64_t own) {
    pieces.work(own, [&](int64_t share, int64_t i) {
      take(gemm[i / kPieces], share, i % kPieces, kPieces);
    });
  });
}

}  // namespace cover_fast::cpu::engine

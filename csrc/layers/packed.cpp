#include "layers/packed.h"

#include <cmath>
#include <stdexcept>

namespace cover_fast::cpu {
namespace {

bool any_beyond(const Floats& values, float limit) {
  int32_t found = 0;  // no early exit, so that the loop is vectorised
  for (const float value : values) found |= std::abs(value) > limit;
  return found;
}

}  // namespace

void encode_rows(const Gemm& gemm, const Affine& layer, int64_t begin, int64_t end, Word* out) {
  if (layer.depth > gemm.max_depth) {
    throw std::invalid_argument("the model is too wide for this precision");
  }
  const bool limited = std::isfinite(gemm.max_weight);
  Floats weights(layer.depth);
  for (int64_t row = begin; row < end; ++row, out += gemm.weight_words(layer.depth)) {
    layer.read(row, 0, layer.depth, weights.data());
    const float bias = layer.bias.empty() ? 0 : layer.bias[row];
    if (limited && (any_beyond(weights, gemm.max_weight) || std::abs(bias) > gemm.max_weight)) {
      throw std::invalid_argument("a weight is too large for float16; use float32");
    }
    gemm.encode_weights(weights.data(), layer.depth, bias, out);
  }
}

void Packed::pack(const Affine& layer) const {
  parallel_for(blocks(), kWidestPanel * depth, [&](int64_t begin, int64_t end) {
    std::vector<Word> encoded(block_words());
    const Word* rows[kWidestPanel];
    for (int64_t i = 0; i < kWidestPanel; ++i) rows[i] = &encoded[i * row_words()];
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first = index * kWidestPanel;
      const int64_t count = std::min(kWidestPanel, outputs - first);
      encode_rows(*gemm, layer, first, first + count, encoded.data());
      gemm->pack(rows, count, row_words(), block(index));
    }
  });
}

void Packed::multiply(const Word* inputs, int64_t rows, int64_t begin, int64_t end,
                      Target out) const {
  const int64_t first = begin * kWidestPanel;
  const int64_t columns = std::min(end * kWidestPanel, outputs) - first;
  if (rows > 0 && columns > 0) {
    gemm->multiply(inputs, rows, depth, block(begin), columns, out.at(0, first));
  }
}

}  // namespace cover_fast::cpu

#include "layers/affine.h"

#include <algorithm>

namespace cover_fast::cpu {

Affine Affine::scaled(float factor) const {
  const auto scale = [read = read, factor](int64_t row, int64_t first, int64_t count, float* out) {
    read(row, first, count, out);
    for (int64_t i = 0; i < count; ++i) out[i] *= factor;
  };
  return {outputs, depth, scale, {}};
}

Affine Affine::centred() const {
  Floats mean(depth), values(depth);
  for (int64_t row = 0; row < outputs; ++row) {
    read(row, 0, depth, values.data());
    for (int64_t i = 0; i < depth; ++i) mean[i] += values[i] * (1.f / outputs);
  }
  const auto subtract = [read = read, mean](int64_t row, int64_t first, int64_t count, float* out) {
    read(row, first, count, out);
    for (int64_t i = 0; i < count; ++i) out[i] -= mean[first + i];
  };
  return {outputs, depth, subtract, bias};
}

Affine Affine::columns(int64_t offset, int64_t width) const {
  const auto shift = [read = read, offset](int64_t row, int64_t first, int64_t count, float* out) {
    read(row, offset + first, count, out);
  };
  return {outputs, width, shift, {}};
}

Affine stacked(const Affine& upper, const Affine& lower) {
  const auto either = [upper, lower](int64_t row, int64_t first, int64_t count, float* out) {
    row < upper.outputs ? upper.read(row, first, count, out)
                        : lower.read(row - upper.outputs, first, count, out);
  };
  Floats bias = upper.bias;
  bias.resize(upper.outputs + lower.outputs);
  std::copy(lower.bias.begin(), lower.bias.end(), bias.begin() + upper.outputs);
  return {upper.outputs + lower.outputs, upper.depth, either, bias};
}

}  // namespace cover_fast::cpu

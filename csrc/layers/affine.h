// A linear layer whose weights are read a row at a time, so that no whole matrix is ever converted.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace cover_fast::cpu {

using Floats = std::vector<float>;

// A layer that is yet to be packed: y = weight x + bias.
struct Affine {
  int64_t outputs, depth;
  // Writes `count` weights of one row, from column `first` on.
  std::function<void(int64_t row, int64_t first, int64_t count, float* out)> read;
  Floats bias;  // [outputs], or empty for none

  Affine with_bias(Floats values) const { return {outputs, depth, read, std::move(values)}; }
  Affine scaled(float factor) const;
  // With the mean row taken from every row, which adds the same number to all the outputs.
  Affine centred() const;
  // Only some of the inputs, without the bias.
  Affine columns(int64_t first, int64_t count) const;
};

// The outputs of one layer, and then those of another on the same inputs.
Affine stacked(const Affine& upper, const Affine& lower);

}  // namespace cover_fast::cpu

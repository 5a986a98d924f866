// Weights as they are stored, read a row at a time, so that no whole matrix is ever converted.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace cover_fast::cpu::engine {

// A dense tensor in the caller's memory. `data` keeps that alive.
struct Stored {
  std::string dtype;  // F32, F16, BF16 or F64
  std::shared_ptr<const char> data;
  int64_t bytes;
};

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

// Fetches tensors by their names in the state dict, each at most once. Throws
// std::invalid_argument for one of the wrong size, or that holds NaN or infinity.
class Weights {
 public:
  explicit Weights(std::function<Stored(const std::string&)> fetch) : fetch_(std::move(fetch)) {}

  Affine matrix(const std::string& name, int64_t outputs, int64_t depth) const;
  Floats vector(const std::string& name, int64_t size) const;
  // An nn.Linear with its bias.
  Affine linear(const std::string& name, int64_t outputs, int64_t depth) const;
  // The sum of an LSTM's two biases.
  Floats lstm_bias(const std::string& prefix, const std::string& suffix, int64_t size) const;

 private:
  std::function<Stored(const std::string&)> fetch_;
};

}  // namespace cover_fast::cpu::engine

// A model's weights as they are stored.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "layers/affine.h"

namespace cover_fast::cpu::engine {

// A dense tensor in the caller's memory. `data` keeps that alive.
struct Stored {
  std::string dtype;  // F32, F16, BF16 or F64
  std::shared_ptr<const char> data;
  int64_t bytes;
};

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

// From source ids to the memory and the decoder's first states: LSTM layers, convolutions, bridge.
#pragma once

#include "engine/config.h"
#include "engine/request.h"
#include "engine/token_layer.h"
#include "kernels/decoding.h"

namespace cover_fast::cpu::engine {

// The vector code that a model runs on.
struct Arithmetic {
  const DecodingKernels& kernels;
  const Products& products;
};

// Sentences that were encoded together. A position is a token's number among all of theirs.
struct Encoded {
  std::vector<int64_t> starts;  // [sentences + 1] positions
  std::vector<int64_t> rows;    // of `memory`, by position; a sentence's are consecutive
  Table<float> memory;          // with rows of zeros between sentences, for the convolutions
  Table<float> h, c;            // by sentence: all layers' final states, after any bridge

  int64_t sentences() const { return starts.size() - 1; }
  int64_t positions() const { return starts.back(); }
  int64_t length(int64_t sentence) const { return starts[sentence + 1] - starts[sentence]; }
  float* at(int64_t position) const { return memory[rows[position]]; }
  Inputs inputs(const Products& products) const {
    return {products, memory.width(), positions(), [&](int64_t position) { return at(position); }};
  }
};

class Encoder {
 public:
  Encoder(const Config& config, const Weights& weights, Arithmetic arithmetic);

  // No source is empty.
  Encoded operator()(const std::vector<const Ids*>& sources, const Poll& poll) const;

 private:
  struct Conv {
    Linear windows;  // from [taps, channels]
    Floats bias;
  };
  // Gives a position's input sums for the gates of all directions.
  using Gates = std::function<const float*(int64_t position)>;

  Affine input_weights(const Weights& weights, int64_t layer) const;
  Encoded laid_out(const std::vector<const Ids*>& sources) const;
  void recur(int64_t layer, int64_t direction, const Gates& gates, const Encoded& out,
             const Poll& poll) const;
  void convolve(const Conv& conv, const Encoded& out) const;
  Table<float> bridged(const Linear& bridge, const Table<float>& states, int64_t rows) const;

  const Config config_;
  const Arithmetic arithmetic_;
  TokenLayer first_input_;
  std::vector<Linear> inputs_;  // of the other layers
  std::vector<Linear> hidden_;  // [layers, directions]
  std::vector<Conv> convs_;
  Linear bridge_h_, bridge_c_;
};

}  // namespace cover_fast::cpu::engine

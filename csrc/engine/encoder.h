// From source ids to the memory and the decoder's first states: LSTM layers, convolutions, bridge.
#pragma once

#include "engine/config.h"
#include "engine/request.h"
#include "engine/token_layer.h"
#include "layers/stack.h"

namespace cover_fast::cpu::engine {

// The vector code that a model runs on.
struct Arithmetic {
  const DecodingKernels& kernels;
  const Gemm& gemm;
  const Kernels& encoder_kernels;
};

// Sentences that were encoded together. A position is a token's number among all of theirs.
struct Encoded {
  std::vector<int64_t> starts;  // [sentences + 1] positions
  Table<float> memory;          // by position
  Table<float> h, c;            // by sentence: all layers' final states, after any bridge

  int64_t sentences() const { return starts.size() - 1; }
  int64_t positions() const { return starts.back(); }
  float* at(int64_t position) const { return memory[position]; }
  Inputs inputs(const Gemm& gemm) const {
    return {gemm, memory.width(), positions(), [&](int64_t position) { return at(position); }};
  }
};

class Encoder {
 public:
  Encoder(const Config& config, const Weights& weights, Arithmetic arithmetic);

  // No source is empty.
  Encoded operator()(const std::vector<const Ids*>& sources, const Poll& poll) const;

 private:
  Table<float> bridged(const Linear& bridge, const Table<float>& states, int64_t rows) const;

  const Config config_;
  const Arithmetic arithmetic_;
  TokenLayer first_input_;
  Array<Word> packed_;  // the stack's weights
  Stack stack_;
  Linear bridge_h_, bridge_c_;
};

}  // namespace cover_fast::cpu::engine

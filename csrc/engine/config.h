// The shape of a model: cover_fast/config.py, as far as decoding needs it.
#pragma once

#include <cstdint>

#include "activation.h"

namespace cover_fast::cpu::engine {

constexpr int32_t kPad = 0, kStart = 2, kEnd = 3;

struct Config {
  int64_t source_vocabulary, target_vocabulary, embedding, hidden;
  int64_t encoder_layers, directions, decoder_layers, conv_layers, taps;
  Activation activation;
  bool attention, tied;

  int64_t memory() const { return directions * hidden; }
};

}  // namespace cover_fast::cpu::engine

// The shape of a model: cover_fast/config.py, as far as decoding needs it.
#pragma once

#include <cstdint>
#include <string>

#include "activation.h"

namespace cover_fast::cpu::engine {

constexpr int32_t kPad = 0, kStart = 2, kEnd = 3;

enum class Score { kAdditive, kBilinear, kDot };

struct Config {
  int64_t source_vocabulary, target_vocabulary, embedding, hidden;
  int64_t encoder_layers, directions, decoder_layers, conv_layers, taps;
  int64_t encoder_size, features;  // the widths of one direction, and of the output layer's inputs
  Activation activation, bridge_activation;
  bool attention, tied, bridge, input_feeding;
  std::string decoder;  // a name in model.cpp's table
  Score score;

  int64_t memory() const { return directions * encoder_size; }
};

}  // namespace cover_fast::cpu::engine

// What decoders on an LSTM have in common: the weights of its cells.
#pragma once

#include "engine/lstm_states.h"

namespace cover_fast::cpu::engine {

struct LstmWeights {
  LstmWeights(const Config& c, const Weights& weights, Arithmetic arithmetic) {
    const Gemm& gemm = arithmetic.gemm;
    const int64_t gates = 4 * c.hidden;
    for (int64_t i = 0; i < c.decoder_layers; ++i) {
      const std::string name = "decoder.cells." + std::to_string(i);
      if (i) inputs.emplace_back(gemm, weights.matrix(name + ".weight_ih", gates, c.hidden));
      hidden.emplace_back(gemm, weights.matrix(name + ".weight_hh", gates, c.hidden)
                                    .with_bias(weights.lstm_bias(name, "", gates)));
    }
  }

  std::vector<Linear> inputs, hidden;  // the former from the second layer on
};

}  // namespace cover_fast::cpu::engine

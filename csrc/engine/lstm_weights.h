// What decoders on an LSTM have in common: the weights of its cells, and the bridge that starts it.
#pragma once

#include "engine/lstm_states.h"

namespace cover_fast::cpu::engine {

class LstmWeights {
 public:
  LstmWeights(const Config& c, const Weights& weights, Arithmetic arithmetic)
      : arithmetic_(arithmetic), activation_(c.luong ? Activation::kRelu : Activation::kTanh) {
    const Products& products = arithmetic.products;
    const int64_t gates = 4 * c.hidden;
    for (int64_t i = 0; i < c.decoder_layers; ++i) {
      const std::string name = "decoder.cells." + std::to_string(i);
      if (i) inputs.emplace_back(products, weights.matrix(name + ".weight_ih", gates, c.hidden));
      hidden.emplace_back(products, weights.matrix(name + ".weight_hh", gates, c.hidden)
                                        .with_bias(weights.lstm_bias(name, "", gates)));
    }
    if (c.bridge) {
      const int64_t from = c.encoder_layers * c.memory(), to = c.decoder_layers * c.hidden;
      bridge_h_ = Linear(products, weights.linear("bridge.h", to, from));
      bridge_c_ = Linear(products, weights.linear("bridge.c", to, from));
    }
  }

  // Takes the final states out of `encoded`.
  FirstStates first_states(Encoded& encoded) const {
    return {bridged(bridge_h_, std::move(encoded.h), encoded.sentences()),
            bridged(bridge_c_, std::move(encoded.c), encoded.sentences())};
  }

  std::vector<Linear> inputs, hidden;  // the former from the second layer on

 private:
  Table<float> bridged(const Linear& bridge, Table<float> states, int64_t rows) const {
    if (!bridge.outputs()) return states;
    const Inputs x(arithmetic_.products, states.width(), rows,
                   [&](int64_t b) { return states[b]; });
    Table<float> y = bridge.apply(x, rows);
    arithmetic_.kernels.activate({y[0]}, rows * y.width(), activation_, y[0]);
    return y;
  }

  const Arithmetic arithmetic_;
  const Activation activation_;
  Linear bridge_h_, bridge_c_;
};

}  // namespace cover_fast::cpu::engine

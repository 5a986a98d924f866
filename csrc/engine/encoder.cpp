#include "engine/encoder.h"

#include <numeric>

namespace cover_fast::cpu::engine {
namespace {

std::string suffix(int64_t layer, int64_t direction) {
  return "_l" + std::to_string(layer) + (direction ? "_reverse" : "");
}

Affine input_weights(const Config& c, const Weights& weights, int64_t layer, int64_t direction) {
  const int64_t gates = 4 * c.encoder_size, depth = layer ? c.memory() : c.embedding;
  const std::string end = suffix(layer, direction);
  return weights.matrix("encoder.weight_ih" + end, gates, depth)
      .with_bias(weights.lstm_bias("encoder", end, gates));
}

// The first layer's, for all directions, in the order in which the stack reads their sums.
Affine first_input_weights(const Config& c, const Weights& weights) {
  const auto of = [&](int64_t direction) {
    return by_group(input_weights(c, weights, 0, direction), 4);
  };
  return c.directions == 1 ? of(0) : stacked(of(0), of(1));
}

Affine matrix_of_stack(const Config& c, const Weights& weights, int64_t index) {
  if (const int64_t conv = index - 2 * c.encoder_layers * c.directions; conv >= 0) {
    return weights.linear("encoder.convs." + std::to_string(conv), c.memory(), c.memory() * c.taps);
  }
  const int64_t layer = index / 2 / c.directions, direction = index / 2 % c.directions;
  if (index % 2 == 0) return input_weights(c, weights, layer, direction);
  const std::string name = "encoder.weight_hh" + suffix(layer, direction);
  return weights.matrix(name, 4 * c.encoder_size, c.encoder_size);
}

StackShape shape_of(const Config& c) {
  StackShape shape{};
  shape.cell = kLstm;
  shape.size = c.encoder_size;
  shape.recurrent_layers = c.encoder_layers;
  shape.directions = c.directions;
  shape.conv_layers = c.conv_layers;
  shape.taps = c.taps;
  shape.activation = c.activation;
  return shape;
}

Sequences end_to_end(const std::vector<const Ids*>& sources) {
  Sequences sequences;
  for (const Ids* source : sources) {
    sequences.lengths.push_back(source->size());
    sequences.first_rows.push_back(sequences.rows);
    sequences.rows += source->size();
  }
  sequences.step_rows.resize(*std::max_element(sequences.lengths.begin(), sequences.lengths.end()));
  std::iota(sequences.step_rows.begin(), sequences.step_rows.end(), 0);
  return sequences;
}

}  // namespace

Encoder::Encoder(const Config& c, const Weights& weights, Arithmetic arithmetic)
    : config_(c),
      arithmetic_(arithmetic),
      first_input_(arithmetic.gemm,
                   weights.matrix("embedding.weight", c.source_vocabulary, c.embedding),
                   first_input_weights(c, weights)),
      stack_(shape_of(c), arithmetic.encoder_kernels, arithmetic.gemm, arithmetic.gemm,
             [this](int64_t words) {
               packed_ = Array<Word>(words, Pages::kHuge);
               return packed_.data();
             }) {
  stack_.pack([&](int64_t index) { return matrix_of_stack(c, weights, index); });
  if (c.bridge) {
    const Gemm& gemm = arithmetic.gemm;
    const int64_t from = c.encoder_layers * c.memory(), to = c.decoder_layers * c.hidden;
    bridge_h_ = Linear(gemm, weights.linear("bridge.h", to, from));
    bridge_c_ = Linear(gemm, weights.linear("bridge.c", to, from));
  }
}

Encoded Encoder::operator()(const std::vector<const Ids*>& sources, const Poll& poll) const {
  Ids tokens;
  for (const Ids* source : sources) tokens.insert(tokens.end(), source->begin(), source->end());
  TokenLayer::Lookup gates(first_input_);
  const Product missing = gates.start(tokens);
  multiply(&missing, 1);
  gates.finish();

  const Sequences sequences = end_to_end(sources);
  const int64_t state_size = config_.encoder_layers * config_.memory();
  Encoded out;
  out.starts = sequences.first_rows;
  out.starts.push_back(sequences.rows);
  out.memory = Table<float>(sequences.rows, config_.memory(), Pages::kHuge);
  out.h = Table<float>(out.sentences(), state_size);
  out.c = Table<float>(out.sentences(), state_size);
  std::fill_n(out.h[0], out.sentences() * state_size, 0);
  std::fill_n(out.c[0], out.sentences() * state_size, 0);

  const InputSums input_sums = [&](int64_t position) { return gates[position]; };
  const States states{out.h[0], out.c[0], state_size, true};
  stack_.run({sequences, nullptr, input_sums, out.memory[0], states, config_.encoder_size, poll});
  if (config_.bridge) {
    out.h = bridged(bridge_h_, out.h, out.sentences());
    out.c = bridged(bridge_c_, out.c, out.sentences());
  }
  return out;
}

Table<float> Encoder::bridged(const Linear& bridge, const Table<float>& states,
                              int64_t rows) const {
  const Inputs x(arithmetic_.gemm, states.width(), rows, [&](int64_t b) { return states[b]; });
  Table<float> y = bridge.apply(x, rows);
  arithmetic_.kernels.activate({y[0]}, rows * y.width(), config_.bridge_activation, y[0]);
  return y;
}

}  // namespace cover_fast::cpu::engine

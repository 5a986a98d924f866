#include "engine/encoder.h"

#include <numeric>

namespace cover_fast::cpu::engine {
namespace {

// Up to this many rows, a product's time goes into reading its weights.
constexpr int64_t kFewRows = 4;

std::string suffix(int64_t layer, int64_t direction) {
  return "_l" + std::to_string(layer) + (direction ? "_reverse" : "");
}

// From nn.Conv1d's [channels, taps] to the order in which a window lies in the memory.
Affine by_tap(const Affine& conv, int64_t taps) {
  const auto read = [=](int64_t row, int64_t, int64_t depth, float* out) {
    Floats stored(depth);
    conv.read(row, 0, depth, stored.data());
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t i = tap; i < depth; i += taps) *out++ = stored[i];
    }
  };
  return {conv.outputs, conv.depth, read, {}};
}

}  // namespace

Encoder::Encoder(const Config& c, const Weights& weights, Arithmetic arithmetic)
    : config_(c),
      arithmetic_(arithmetic),
      first_input_(arithmetic.products,
                   weights.matrix("embedding.weight", c.source_vocabulary, c.embedding),
                   input_weights(weights, 0)) {
  const Products& products = arithmetic.products;
  for (int64_t layer = 0; layer < c.encoder_layers; ++layer) {
    if (layer) inputs_.emplace_back(products, input_weights(weights, layer));
    for (int64_t direction = 0; direction < c.directions; ++direction) {
      const std::string name = "encoder.weight_hh" + suffix(layer, direction);
      hidden_.emplace_back(products, weights.matrix(name, 4 * c.encoder_size, c.encoder_size));
    }
  }
  for (int64_t i = 0; i < c.conv_layers; ++i) {
    const std::string name = "encoder.convs." + std::to_string(i);
    const Affine conv = weights.linear(name, c.memory(), c.memory() * c.taps);
    convs_.push_back({Linear(products, by_tap(conv, c.taps)), conv.bias});
  }
  if (c.bridge) {
    const int64_t from = c.encoder_layers * c.memory(), to = c.decoder_layers * c.hidden;
    bridge_h_ = Linear(products, weights.linear("bridge.h", to, from));
    bridge_c_ = Linear(products, weights.linear("bridge.c", to, from));
  }
}

Affine Encoder::input_weights(const Weights& weights, int64_t layer) const {
  const int64_t gates = 4 * config_.encoder_size,
                depth = layer ? config_.memory() : config_.embedding;
  const auto of = [&](int64_t direction) {
    return weights.matrix("encoder.weight_ih" + suffix(layer, direction), gates, depth)
        .with_bias(weights.lstm_bias("encoder", suffix(layer, direction), gates));
  };
  return config_.directions == 1 ? of(0) : stacked(of(0), of(1));
}

Encoded Encoder::operator()(const std::vector<const Ids*>& sources, const Poll& poll) const {
  Encoded out = laid_out(sources);
  const auto run_layer = [&](int64_t layer, const Gates& gates) {
    const auto run = [&](int64_t direction) { recur(layer, direction, gates, out, poll); };
    if (thread_count() == config_.directions) {
      // A thread for each direction needs no barriers.
      for_each(config_.directions, hidden_[0].words() * out.positions(), run);
    } else {
      for (int64_t direction = 0; direction < config_.directions; ++direction) run(direction);
    }
  };
  {
    Ids tokens;
    for (const Ids* source : sources) tokens.insert(tokens.end(), source->begin(), source->end());
    TokenLayer::Lookup gates(first_input_);
    const Product missing = gates.start(tokens);
    multiply(&missing, 1);
    gates.finish();
    run_layer(0, [&](int64_t position) { return gates[position]; });
  }
  for (int64_t layer = 1; layer < config_.encoder_layers; ++layer) {
    const auto gates = inputs_[layer - 1].apply(out.inputs(arithmetic_.products), out.positions());
    run_layer(layer, [&](int64_t position) { return gates[position]; });
  }
  for (const Conv& conv : convs_) poll(), convolve(conv, out);
  if (config_.bridge) {
    out.h = bridged(bridge_h_, out.h, out.sentences());
    out.c = bridged(bridge_c_, out.c, out.sentences());
  }
  return out;
}

Table<float> Encoder::bridged(const Linear& bridge, const Table<float>& states,
                              int64_t rows) const {
  const Inputs x(arithmetic_.products, states.width(), rows, [&](int64_t b) { return states[b]; });
  Table<float> y = bridge.apply(x, rows);
  arithmetic_.kernels.activate({y[0]}, rows * y.width(), config_.bridge_activation, y[0]);
  return y;
}

Encoded Encoder::laid_out(const std::vector<const Ids*>& sources) const {
  const int64_t gap = convs_.empty() ? 0 : config_.taps / 2, width = config_.memory();
  Encoded out;
  out.starts = {0};
  int64_t row = gap;
  for (const Ids* source : sources) {
    for (size_t t = 0; t < source->size(); ++t) out.rows.push_back(row++);
    out.starts.push_back(out.rows.size());
    row += gap;
  }
  out.memory = Table<float>(row, width, Pages::kHuge);
  std::fill_n(out.memory[0], gap * width, 0);
  for (int64_t b = 0; b < out.sentences(); ++b) {
    std::fill_n(out.at(out.starts[b + 1] - 1) + width, gap * width, 0);
  }
  out.h = Table<float>(out.sentences(), config_.encoder_layers * width);
  out.c = Table<float>(out.sentences(), out.h.width());
  return out;
}

// One direction of one layer. Longest first, the sentences that still run are always the first.
void Encoder::recur(int64_t layer, int64_t direction, const Gates& gates, const Encoded& out,
                    const Poll& poll) const {
  const int64_t size = config_.encoder_size, index = layer * config_.directions + direction;
  std::vector<int64_t> order(out.sentences());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return out.length(a) > out.length(b); });
  for (const int64_t b : order) std::fill_n(out.c[b] + index * size, size, 0);

  const Inputs h(arithmetic_.products, size, order.size());
  const Table<float> recurrent(order.size(), 4 * size);
  for (int64_t t = 0, running = order.size(); t < out.length(order[0]); ++t) {
    poll();
    while (out.length(order[running - 1]) <= t) --running;
    const bool backwards = running <= kFewRows && t % 2 == 0;
    const Product product{&hidden_[index], h[0], t ? running : 0, into(recurrent), backwards};
    multiply(&product, 1);
    for_each(running, 32 * size, [&](int64_t i) {
      const int64_t b = order[i], length = out.length(b);
      const int64_t position = out.starts[b] + (direction ? length - 1 - t : t);
      float *c = out.c[b] + index * size, *y = out.at(position) + direction * size;
      const Sums sums{gates(position) + direction * 4 * size, t ? recurrent[i] : nullptr};
      arithmetic_.kernels.lstm_cell(sums, size, c, y, c);
      t + 1 < length ? h.set(i, y) : void(std::copy_n(y, size, out.h[b] + index * size));
    });
  }
}

// A window is a run of the memory's rows, so it is encoded from where it lies.
void Encoder::convolve(const Conv& conv, const Encoded& out) const {
  const int64_t width = config_.memory(), positions = out.positions();
  const Inputs windows(arithmetic_.products, config_.taps * width, positions,
                       [&](int64_t i) { return out.at(i) - config_.taps / 2 * width; });
  const Table<float> sums = conv.windows.apply(windows, positions);
  for_each(positions, width, [&](int64_t i) {
    arithmetic_.kernels.add_activation({sums[i], conv.bias.data()}, width, config_.activation,
                                       out.at(i));
  });
}

}  // namespace cover_fast::cpu::engine

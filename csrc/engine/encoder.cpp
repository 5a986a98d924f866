#include "engine/encoder.h"

#include <numeric>

namespace cover_fast::cpu::engine {
namespace {

class Encoder {
 public:
  Encoder(const Model& model, const std::vector<Ids>& sources, const Poll& poll)
      : model_(model), config_(model.config), poll_(poll), batch_(sources.size()), order_(batch_) {
    out_.starts = {0};
    for (const Ids& source : sources) {
      lengths_.push_back(source.size());
      out_.starts.push_back(rows_ += source.size());
    }
    std::iota(order_.begin(), order_.end(), 0);
    std::sort(order_.begin(), order_.end(),
              [&](int64_t a, int64_t b) { return lengths_[a] > lengths_[b]; });
    inputs_ = Inputs(model.products, rows_, config_.embedding);
    int64_t row = 0;
    for (const Ids& source : sources) {
      for (const int32_t token : source) inputs_.copy(row++, model.source_embedding, token);
    }
  }

  Encoded run() && {
    out_.h = Table<float>(batch_, config_.encoder_layers * config_.memory());
    out_.c = Table<float>(batch_, out_.h.width());
    x_ = Table<float>(rows_, config_.memory(), Pages::kHuge);
    const Table<float> gates(rows_, 4 * config_.hidden, Pages::kHuge);
    for (int64_t layer = 0; layer < config_.encoder_layers; ++layer) {
      if (layer) inputs_ = encoded(x_, rows_);
      for (int64_t way = 0; way < config_.directions; ++way) recur(layer, way, gates);
    }
    if (config_.bridge) {
      out_.h = bridge(model_.bridge_h, out_.h);
      out_.c = bridge(model_.bridge_c, out_.c);
    }
    if (config_.conv_layers) convolve();
    config_.attention ? project() : project_last();
    return std::move(out_);
  }

 private:
  Inputs encoded(const Table<float>& x, int64_t rows) const {
    return {model_.products, dense(x[0], rows, x.width())};
  }

  Table<float> apply(const Linear& layer, const Inputs& x, int64_t rows) const {
    poll_();
    Table<float> y(rows, layer.outputs(), Pages::kHuge);
    layer.apply(x[0], rows, {y[0], y.width()});
    return y;
  }

  // One direction of one layer. In `order_` the sentences that still run are always the first.
  void recur(int64_t layer, int64_t way, const Table<float>& gates) {
    const int64_t size = config_.hidden, index = layer * config_.directions + way;
    const Model::Lstm& lstm = model_.encoder[index];
    lstm.input.apply(inputs_[0], rows_, {gates[0], gates.width()});

    const Inputs h(model_.products, batch_, size);
    const Table<float> recurrent(batch_, gates.width());
    for (int64_t b = 0; b < batch_; ++b) std::fill_n(out_.c[b] + index * size, size, 0);
    for (int64_t t = 0, running = batch_; t < lengths_[order_[0]]; ++t) {
      poll_();
      while (lengths_[order_[running - 1]] <= t) --running;
      if (t) lstm.hidden.apply(h[0], running, {recurrent[0], recurrent.width()});
      for_each_row(running, 8 * size, [&](int64_t i) {
        const int64_t b = order_[i], row = out_.starts[b] + (way ? lengths_[b] - 1 - t : t);
        float *c = out_.c[b] + index * size, *output = x_[row] + way * size;
        model_.kernels.cell_row(size, gates[row], t ? recurrent[i] : nullptr, c, output, c);
        h.set(i, output);
        if (t + 1 == lengths_[b]) std::copy_n(output, size, out_.h[b] + index * size);
      });
    }
  }

  Table<float> bridge(const Linear& layer, const Table<float>& states) const {
    Table<float> joined = apply(layer, encoded(states, batch_), batch_);
    for (int64_t b = 0; b < batch_; ++b)
      model_.kernels.tanh_row(joined[b], nullptr, joined.width());
    return joined;
  }

  // Through the op's kernels, which take a padded batch and skip its padding.
  void convolve() {
    const int64_t channels = config_.memory(), steps = lengths_[order_[0]];
    Table<float> x(batch_, steps * channels, Pages::kHuge), y(batch_, x.width(), Pages::kHuge);
    for (int64_t b = 0; b < batch_; ++b)
      std::copy(x_[out_.starts[b]], x_[out_.starts[b + 1]], x[b]);
    for (const Model::Conv& conv : model_.convs) {
      poll_();
      const ConvInputs inputs{batch_,          steps, channels,      config_.taps,
                              lengths_.data(), x[0],  conv.weight[0]};
      const ConvForward layer{inputs, conv.bias.data(), config_.activation, y[0], nullptr};
      if (model_.int8) {
        model_.kernels.conv_forward_by(layer, [&](const Matrix& windows, float* sums) {
          conv.quantized.apply(windows, {sums, channels});
        });
      } else {
        model_.kernels.conv_forward(layer);
      }
      std::swap(x, y);
    }
    for (int64_t b = 0; b < batch_; ++b)
      std::copy_n(x[b], lengths_[b] * channels, x_[out_.starts[b]]);
  }

  void project() {
    inputs_ = encoded(x_, rows_);
    out_.values = apply(model_.from_memory, inputs_, rows_);
    out_.keys = apply(model_.keys, inputs_, rows_);
    out_.exps = Table<float>(rows_, round_up(config_.hidden, kWidestVector), Pages::kHuge);
    out_.magnitudes = Array<float>(rows_);
    for_each_row(rows_, config_.hidden, [&](int64_t r) {
      out_.magnitudes[r] = model_.kernels.prepare_key(out_.keys[r], config_.hidden, out_.exps[r]);
    });
  }

  void project_last() {
    const Table<float> last(batch_, x_.width());
    for (int64_t b = 0; b < batch_; ++b) last.set(b, x_[out_.starts[b + 1] - 1]);
    out_.values = apply(model_.from_memory, encoded(last, batch_), batch_);
  }

  const Model& model_;
  const Config& config_;
  const Poll& poll_;
  int64_t batch_, rows_ = 0;
  std::vector<int64_t> order_, lengths_;
  Inputs inputs_;   // of the layer at work
  Table<float> x_;  // its outputs
  Encoded out_;
};

}  // namespace

Encoded encode(const Model& model, const std::vector<Ids>& sources, const Poll& poll) {
  return Encoder(model, sources, poll).run();
}

}  // namespace cover_fast::cpu::engine

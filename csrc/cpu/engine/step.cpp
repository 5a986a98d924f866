#include "cpu/engine/step.h"

namespace cover_fast::cpu::engine {

Plan::Plan(int64_t sentences, int64_t most_rows) {
  groups.reserve(sentences), tokens.reserve(most_rows), parents.reserve(most_rows);
  for (int64_t b = 0; b < sentences; ++b) add(b, kStart, b);
}

void Plan::clear() { groups.clear(), tokens.clear(), parents.clear(); }

void Plan::add(int64_t sentence, int32_t token, int32_t parent) {
  if (groups.empty() || groups.back().sentence != sentence) groups.push_back({sentence, rows(), 0});
  ++groups.back().count;
  tokens.push_back(token), parents.push_back(parent);
}

Decoder::Decoder(const Model& model, const Encoded& encoded, int64_t rows)
    : model_(model),
      encoded_(encoded),
      embedded_(model.products, rows, model.config.embedding),
      features_(model.products, rows, model.config.embedding),
      sums_(rows, model.config.joint()),
      queries_(rows, model.config.hidden),
      scratch_(rows, round_up(model.config.hidden, kWidestVector)) {
  const int64_t size = model.config.hidden, sentences = encoded.starts.size() - 1;
  int64_t longest = 0;
  for (int64_t b = 0; b < sentences; ++b) longest = std::max(longest, encoded.length(b));
  weights_ = Table<float>(rows, longest);
  for (int64_t i = 0; i < model.config.decoder_layers; ++i) {
    const Products& products = model.products;
    layers_.push_back({{products, rows, size}, {products, rows, size}, {rows, size}, {rows, size}});
    for (int64_t b = 0; b < sentences; ++b) {
      layers_[i].h.set(b, encoded.h[b] + i * size);
      layers_[i].c.set(b, encoded.c[b] + i * size);
    }
  }
}

const Inputs& Decoder::step(const Plan& plan) {
  const int64_t rows = plan.rows(), size = model_.config.hidden, width = model_.config.embedding;
  const Target replace{sums_[0], sums_.width()}, add{sums_[0], sums_.width(), true};

  for_each_row(rows, 2 * width, [&](int64_t r) {
    embedded_.set(r, model_.target_embedding[plan.tokens[r]]);
    for (const Layer& layer : layers_) layer.previous_h.copy(r, layer.h, plan.parents[r]);
  });
  attend(plan);
  model_.from_embedding.apply(embedded_[0], rows, add);

  // Each layer in turn uses the first columns of the sums for its gates.
  for (size_t i = 0; i < layers_.size(); ++i) {
    Layer& layer = layers_[i];
    if (i) model_.decoder[i].input.apply(layers_[i - 1].h[0], rows, replace);
    model_.decoder[i].hidden.apply(layer.previous_h[0], rows, add);
    std::swap(layer.previous_c, layer.c);
    for_each_row(rows, 8 * size, [&](int64_t r) {
      const float* previous_c = layer.previous_c[plan.parents[r]];
      model_.kernels.cell_row(size, sums_[r], previous_c, scratch_[r], layer.c[r]);
      layer.h.set(r, scratch_[r]);
    });
  }

  model_.readout.apply(layers_.back().h[0], rows, add.at(0, 4 * size));
  for_each_row(rows, 2 * width, [&](int64_t r) {
    model_.kernels.tanh_row(sums_[r] + 4 * size, width);
    features_.set(r, sums_[r] + 4 * size);
  });
  return features_;
}

// Starts the sums with the context's part.
void Decoder::attend(const Plan& plan) {
  if (!model_.config.attention) {
    for (const auto [sentence, first, count] : plan.groups) {
      for (int64_t r = first; r < first + count; ++r) sums_.set(r, encoded_.values[sentence]);
    }
    return;
  }
  const int64_t size = model_.config.hidden;
  model_.query.apply(layers_.back().previous_h[0], plan.rows(), {queries_[0], size});
  for_each_row(plan.groups.size(), weights_.width() * sums_.width(), [&](int64_t g) {
    const auto [sentence, first, count] = plan.groups[g];
    const int64_t start = encoded_.starts[sentence];
    model_.kernels.attend({count, encoded_.length(sentence), size, sums_.width(), queries_[first],
                           encoded_.keys[start], encoded_.exps[start], &encoded_.magnitudes[start],
                           encoded_.values[start], model_.v[0], scratch_[first], weights_[first],
                           sums_[first]});
  });
}

}  // namespace cover_fast::cpu::engine

#include "engine/step.h"

namespace cover_fast::cpu::engine {

Plan::Plan(int64_t sentences, int64_t max_rows) {
  groups.reserve(sentences);
  for (Ids* ids : {&tokens, &stems, &parents}) ids->reserve(max_rows);
  for (int64_t b = 0; b < sentences; ++b) add(b, kStart, b);
}

void Plan::clear() { groups.clear(), tokens.clear(), stems.clear(), parents.clear(); }

void Plan::add(int64_t sentence, int32_t token, int32_t parent) {
  if (groups.empty() || groups.back().sentence != sentence) {
    groups.push_back({sentence, rows(), 0, static_cast<int64_t>(parents.size()), 0});
  }
  Group& group = groups.back();
  const auto stem = std::find(parents.begin() + group.first_stem, parents.end(), parent);
  tokens.push_back(token), stems.push_back(stem - parents.begin());
  ++group.count;
  if (stem == parents.end()) parents.push_back(parent), ++group.stems;
}

Decoder::Decoder(const Model& model, const Encoded& encoded, int64_t rows)
    : model_(model),
      encoded_(encoded),
      embedded_(model.products, rows, model.config.embedding),
      features_(model.products, rows, model.config.embedding),
      sums_(rows, model.config.joint(), Pages::kHuge),
      scratch_(rows, round_up(model.config.hidden, kWidestVector)),
      stem_sums_(rows, model.config.joint(), Pages::kHuge),
      queries_(rows, model.config.hidden) {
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
  const int64_t rows = plan.rows(), stems = plan.parents.size();
  const int64_t size = model_.config.hidden, width = model_.config.embedding, gates = 4 * size;
  const Kernels& kernels = model_.kernels;

  for_each_row(rows, width, [&](int64_t r) {
    embedded_.copy(r, model_.target_embedding, plan.tokens[r]);
    if (r >= stems) return;
    for (const Layer& layer : layers_) layer.previous_h.copy(r, layer.h, plan.parents[r]);
  });
  attend(plan);

  // Each layer in turn uses the first columns of the sums for its gates. The readout's follow.
  for (size_t i = 0; i < layers_.size(); ++i) {
    Layer& layer = layers_[i];
    const Model::Lstm& lstm = model_.decoder[i];
    lstm.hidden.apply(layer.previous_h[0], stems, {stem_sums_[0], stem_sums_.width(), i == 0});
    lstm.input.apply(i ? layers_[i - 1].h[0] : embedded_[0], rows, {sums_[0], sums_.width()});
    std::swap(layer.previous_c, layer.c);
    for_each_row(rows, 8 * size, [&](int64_t r) {
      const int64_t stem = plan.stems[r];
      const float* previous_c = layer.previous_c[plan.parents[stem]];
      kernels.cell_row(size, sums_[r], stem_sums_[stem], previous_c, scratch_[r], layer.c[r]);
      layer.h.set(r, scratch_[r]);
    });
  }

  model_.readout.apply(layers_.back().h[0], rows, {sums_[0] + gates, sums_.width(), true});
  for_each_row(rows, 4 * width, [&](int64_t r) {
    kernels.tanh_row(sums_[r] + gates, stem_sums_[plan.stems[r]] + gates, width);
    features_.set(r, sums_[r] + gates);
  });
  return features_;
}

// Starts the stems' sums with the context's part.
void Decoder::attend(const Plan& plan) {
  const int64_t size = model_.config.hidden, stems = plan.parents.size();
  const bool attention = model_.config.attention;
  if (attention) model_.query.apply(layers_.back().previous_h[0], stems, {queries_[0], size});
  parallel_for(stems, weights_.width() * sums_.width(), [&](int64_t begin, int64_t end) {
    for (const Group& group : plan.groups) {
      const int64_t first = std::max(begin, group.first_stem), b = group.sentence;
      const int64_t count = std::min(end, group.first_stem + group.stems) - first;
      const int64_t start = encoded_.starts[b];
      if (!attention) {
        for (int64_t i = 0; i < count; ++i) stem_sums_.set(first + i, encoded_.values[b]);
      } else if (count > 0) {
        model_.kernels.attend({count, encoded_.length(b), size, sums_.width(), weights_.width(),
                               queries_[first], encoded_.keys[start], encoded_.exps[start],
                               &encoded_.magnitudes[start], encoded_.values[start], model_.v[0],
                               scratch_[first], weights_[first], stem_sums_[first]});
      }
    }
  });
}

}  // namespace cover_fast::cpu::engine

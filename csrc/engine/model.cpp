#include "engine/model.h"

#include <stdexcept>

#include "kernels/isa.h"

namespace cover_fast::cpu::engine {

Model::Model(const Config& c, const Source& source, bool int8, bool shortlists)
    : config(c),
      int8(int8),
      shortlists(shortlists),
      kernels(cpu::kernels()),
      products(int8 ? int8_products() : kernels.float32) {
  const auto linear = [&](const std::string& name, int64_t outputs, int64_t depth) {
    if (int8 && depth > kMaxInt8Depth) throw std::invalid_argument(name + " is too wide for int8");
    return Linear(products, source(name, outputs, depth));
  };
  const auto table = [&](const std::string& name, int64_t rows, int64_t width) {
    const float* values = source(name, rows, width).weight;
    Table<float> copy(rows, width, Pages::kHuge);
    for_each_row(rows, width, [&](int64_t row) { copy.set(row, values + row * width); });
    return copy;
  };
  const auto embedding = [&](const std::string& name, int64_t tokens) {
    return Inputs(products, dense(source(name, tokens, c.embedding).weight, tokens, c.embedding));
  };
  const int64_t gates = 4 * c.hidden;

  source_embedding = embedding("source_embedding", c.source_vocabulary);
  for (int64_t i = 0; i < c.encoder_layers * c.directions; ++i) {
    const std::string name = "encoder." + std::to_string(i);
    encoder.push_back({linear(name + ".input", gates, i < c.directions ? c.embedding : c.memory()),
                       linear(name + ".hidden", gates, c.hidden)});
  }
  for (int64_t i = 0; i < c.conv_layers; ++i) {
    const std::string name = "conv." + std::to_string(i);
    const int64_t channels = c.memory(), depth = channels * c.taps;
    const float* bias = source(name + ".bias", 1, channels).weight;
    convs.push_back({int8 ? Table<float>() : table(name, channels, depth),
                     int8 ? linear(name, channels, depth) : Linear(),
                     {bias, bias + channels}});
  }
  if (c.bridge) {
    bridge_h = linear("bridge.h", c.decoder_layers * c.hidden, c.encoder_layers * c.memory());
    bridge_c = linear("bridge.c", c.decoder_layers * c.hidden, c.encoder_layers * c.memory());
  }

  target_embedding = embedding("target_embedding", c.target_vocabulary);
  if (c.attention) {
    keys = linear("keys", c.hidden, c.memory());
    query = linear("query", c.hidden, c.hidden);
    v = table("v", 1, c.hidden);
  }
  from_memory = linear("from_memory", c.joint(), c.memory());
  for (int64_t i = 0; i < c.decoder_layers; ++i) {
    const std::string name = "decoder." + std::to_string(i);
    decoder.push_back({i ? linear(name + ".input", gates, c.hidden)
                         : linear("from_embedding", c.joint(), c.embedding),
                       linear(name + ".hidden", gates, c.hidden)});
  }
  readout = linear("readout", c.embedding, c.hidden);
  output = linear("output", c.target_vocabulary, c.embedding);
  if (shortlists) output_rows = Rows(products, source("output", c.target_vocabulary, c.embedding));
}

}  // namespace cover_fast::cpu::engine

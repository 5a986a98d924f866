// A model's weights in the forms that decoding reads. Nothing changes after construction, so any
// number of searches can share one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/linear.h"
#include "kernels/kernels.h"

namespace cover_fast::cpu::engine {

using Ids = std::vector<int32_t>;
constexpr int32_t kStart = 2, kEnd = 3;

struct Config {
  int64_t source_vocabulary, target_vocabulary, embedding, hidden;
  int64_t encoder_layers, directions, decoder_layers, conv_layers, taps;
  Activation activation;
  bool attention, bridge;

  int64_t memory() const { return directions * hidden; }
  // The first decoder layer's gates and the readout, which both take the context and the embedding.
  int64_t joint() const { return 4 * hidden + embedding; }
};

// Gives the layer of this name, which must be of this shape. decoding/native.py has the names.
using Source = std::function<Affine(const std::string& name, int64_t outputs, int64_t depth)>;

struct Model {
  struct Lstm {
    Linear input, hidden;
  };
  struct Conv {
    Table<float> weight;  // in float32, for the op's own kernel
    Linear quantized;     // in int8
    std::vector<float> bias;
  };

  Model(const Config& config, const Source& source, bool int8, bool shortlists);

  const Config config;
  const bool int8, shortlists;
  const Kernels& kernels;
  const Products& products;

  Inputs source_embedding, target_embedding;
  std::vector<Lstm> encoder;  // [layers, directions]
  std::vector<Conv> convs;
  Linear bridge_h, bridge_c;

  Linear keys, query;
  Table<float> v;
  Linear from_memory;         // to the joint sums
  std::vector<Lstm> decoder;  // the first's `input` is from the embedding, to the joint sums too
  Linear readout, output;
  Rows output_rows;  // for shortlists
};

}  // namespace cover_fast::cpu::engine

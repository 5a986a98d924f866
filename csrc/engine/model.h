// A model's weights in the forms that decoding reads. Any number of searches can share one.
#pragma once

#include "engine/decoder.h"

namespace cover_fast::cpu::engine {

// The products of `precision`, which is float32, float16, int8 or int4, on the active instruction
// set.
const Gemm& gemm_for(const std::string& precision);

class Model {
 public:
  // `shortlist` is null for none.
  Model(const Config& config, const Weights& weights, const std::string& precision,
        std::shared_ptr<const Shortlist> shortlist);
  // Only the encoder comes from `weights`. The decoder is that of `other`, and is not copied.
  Model(const Config& config, const Weights& weights, const Model& other);

  // A `Memory` for each source, still without its candidates.
  std::vector<Memory> encode(const std::vector<const Ids*>& sources, const Poll& poll) const;

  const Config config;
  const Arithmetic arithmetic;
  const Encoder encoder;
  std::shared_ptr<DecoderWeights> decoder;
  std::shared_ptr<OutputWeights> output;
};

using Models = std::vector<std::shared_ptr<Model>>;

// The decoder of one model, or the ensemble of several.
std::unique_ptr<Decoder> make_decoder(const Models& models);

}  // namespace cover_fast::cpu::engine

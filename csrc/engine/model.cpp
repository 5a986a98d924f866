#include "engine/model.h"

#include <map>
#include <stdexcept>
#include <tuple>

#include "engine/bahdanau.h"
#include "engine/ensemble.h"
#include "engine/luong.h"
#include "kernels/isa.h"

namespace cover_fast::cpu::engine {
namespace {

using ReadDecoder = decltype(&bahdanau_weights);

ReadDecoder decoder_named(const std::string& name) {
  const std::map<std::string, ReadDecoder> decoders{{"bahdanau", bahdanau_weights},
                                                    {"luong", luong_weights}};
  const auto found = decoders.find(name);
  if (found == decoders.end()) {
    throw std::invalid_argument("the native engine has no decoder '" + name + "'");
  }
  return found->second;
}

}  // namespace

const Gemm& gemm_for(const std::string& precision) {
  if (precision == "float32") return active().gemm(Precision::kFloat32);
  if (precision == "float16") return active().gemm(Precision::kFloat16);
  if (precision == "int8") return active().gemm(Precision::kInt8);
  if (precision == "int4") return active().gemm(Precision::kInt4);
  throw std::invalid_argument("precision must be float32, float16, int8 or int4");
}

Model::Model(const Config& c, const Weights& weights, const std::string& precision,
             std::shared_ptr<const Shortlist> shortlist)
    : config(c),
      arithmetic{kernels().decoding, gemm_for(precision), kernels()},
      encoder(c, weights, arithmetic) {
  const int64_t tokens = c.target_vocabulary;
  const Affine embeddings = weights.matrix("decoder.embedding.weight", tokens, c.embedding);
  // A tied matrix is stored at the output layer's scale.
  const float scale = c.tied ? std::sqrt(c.embedding) : 1;
  decoder = decoder_named(c.decoder)(c, weights, embeddings.scaled(scale), arithmetic);
  Affine matrix = c.tied ? embeddings : weights.matrix("decoder.output_weight", tokens, c.features);
  // Trained rows have much in common, which the softmax ignores and 16 levels should not be spent
  // on.
  if (precision == "int4") matrix = matrix.centred();
  output = std::make_shared<OutputWeights>(
      arithmetic.gemm, matrix.with_bias(weights.vector("decoder.output_bias", tokens)),
      std::move(shortlist));
}

Model::Model(const Config& c, const Weights& weights, const Model& other)
    : config(c),
      arithmetic(other.arithmetic),
      encoder(c, weights, arithmetic),
      decoder(other.decoder),
      output(other.output) {
  const auto sizes = [](const Config& x) {
    return std::tuple(x.source_vocabulary, x.memory(), x.hidden, x.decoder_layers, x.decoder);
  };
  if (sizes(c) != sizes(other.config))
    throw std::invalid_argument("the encoder must fit the decoder");
}

std::vector<Memory> Model::encode(const std::vector<const Ids*>& sources, const Poll& poll) const {
  const auto prepared = decoder->prepare(encoder(sources, poll), poll);
  std::vector<Memory> memories;
  int64_t start = 0;
  for (const Ids* source : sources) {
    memories.push_back({prepared, int64_t(memories.size()), start, int64_t(source->size()), {}});
    start += source->size();
  }
  return memories;
}

std::unique_ptr<Decoder> make_decoder(const Models& models) {
  std::vector<std::unique_ptr<ModelDecoder>> members;
  for (const auto& model : models) members.push_back(model->decoder->decoder(members.size()));
  if (members.size() == 1) return std::move(members[0]);
  return std::make_unique<Ensemble>(models[0]->arithmetic.kernels, std::move(members));
}

}  // namespace cover_fast::cpu::engine

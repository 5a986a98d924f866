// A decoder turns states and tokens into scores. It knows the weights, and nothing of the options
// or the ranking.
//
// A new kind derives from `DecoderWeights` and `ModelDecoder`, as bahdanau.h does, and is named in
// model.cpp.
#pragma once

#include "engine/encoder.h"
#include "engine/output.h"

namespace cover_fast::cpu::engine {

// What one kind of decoder keeps of sentences that were encoded together.
struct Sources {
  virtual ~Sources() = default;
};

// What one model keeps of one sentence.
struct Memory {
  std::shared_ptr<const Sources> sources;
  int64_t sentence, start, length;  // its place among those, and its positions
  Candidates candidates;
};

// Holds the states of one batch, from each step to the next.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // Continues the plan's parents by its tokens, and answers each row.
  virtual void step(const Plan& plan, Answer* answers) = 0;
  // The weights over its source with which a row was answered, or null if there is no attention.
  virtual const float* attention(const Plan& plan, int64_t row) const = 0;
};

// The decoder of one model.
class ModelDecoder : public Decoder {
 public:
  // `member` is the model's place in its ensemble.
  ModelDecoder(const DecodingKernels& kernels, int64_t member)
      : output(kernels, member), member_(member) {}

  void step(const Plan& plan, Answer* answers) final {
    output.best_tokens(plan, advance(plan), answers);
  }

  // A step up to the output layer, whose inputs it returns.
  virtual const Inputs& advance(const Plan& plan) = 0;

  Output output;

 protected:
  const Memory& memory_of(const Group& group) const { return group.memories[member_]; }

 private:
  const int64_t member_;
};

// A decoder's weights, without the output layer's.
class DecoderWeights {
 public:
  virtual ~DecoderWeights() = default;

  virtual std::shared_ptr<const Sources> prepare(Encoded encoded, const Poll& poll) const = 0;
  virtual std::unique_ptr<ModelDecoder> decoder(int64_t member) const = 0;
};

}  // namespace cover_fast::cpu::engine

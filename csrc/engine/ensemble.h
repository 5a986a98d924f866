// A decoder made of decoders, whose probabilities and attention it averages.
#pragma once

#include "engine/decoder.h"

namespace cover_fast::cpu::engine {

class Ensemble : public Decoder {
 public:
  Ensemble(const DecodingKernels& kernels, std::vector<std::unique_ptr<ModelDecoder>> members)
      : kernels_(kernels), members_(std::move(members)) {}

  void step(const Plan& plan, Answer* answers) override;
  const float* attention(const Plan& plan, int64_t row) const override;

 private:
  void answer(const Constraint& constraint, const Candidates& candidates, int64_t row,
              Answer& out) const;
  void average_attention(const Plan& plan, int64_t row, int64_t length) const;

  const DecodingKernels& kernels_;
  std::vector<std::unique_ptr<ModelDecoder>> members_;
  Table<float> attention_;
};

}  // namespace cover_fast::cpu::engine

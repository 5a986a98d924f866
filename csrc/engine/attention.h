// Additive attention over keys whose exponentials are taken once a sentence.
#pragma once

#include "engine/decoder.h"

namespace cover_fast::cpu::engine {

class AdditiveKeys {
 public:
  AdditiveKeys() = default;
  AdditiveKeys(const DecodingKernels& kernels, Table<float> keys, int64_t positions)
      : kernels_(&kernels),
        keys_(std::move(keys)),
        exps_(positions, round_up(keys_.width(), kWidestVector), Pages::kHuge),
        magnitudes_(positions) {
    for_each(positions, 4 * keys_.width(), [&](int64_t i) {
      magnitudes_[i] = kernels.prepare_key(keys_[i], keys_.width(), exps_[i]);
    });
  }

  // Writes softmax(v . tanh(query + keys)) over one sentence. `scratch` has room for the query,
  // rounded up to kWidestVector.
  void attend(const Memory& memory, const float* query, const float* v, float* scratch,
              float* weights) const {
    const int64_t start = memory.start;
    kernels_->attend({memory.length, keys_.width(), query, keys_[start], exps_[start],
                      &magnitudes_[start], v, scratch, weights});
  }

 private:
  const DecodingKernels* kernels_ = nullptr;
  Table<float> keys_, exps_;
  Array<float> magnitudes_;
};

// Makes room for rows of attention over the longest of a plan's sentences.
inline void reserve_attention(Table<float>& weights, const Plan& plan, int64_t rows) {
  int64_t width = weights.width();
  for (const Group& group : plan.groups) width = std::max(width, group.memories->length);
  if (width > weights.width()) weights = Table<float>(round_up(width, kWidestVector));
  weights.reserve(rows);
}

}  // namespace cover_fast::cpu::engine

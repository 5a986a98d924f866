#include "engine/token_layer.h"

namespace cover_fast::cpu::engine {
namespace {

// A token gets its row when it is missed for the second time, so that rare ones leave room.
enum State : int32_t { kUnseen, kSeen, kClaimed, kFirstRow };

}  // namespace

TokenLayer::TokenLayer(const Gemm& gemm, const Affine& embeddings, const Affine& layer)
    : embeddings_(gemm, embeddings),
      layer_(gemm, layer),
      capacity_(std::min<int64_t>(embeddings.outputs, kTableBytes / sizeof(float) / layer.outputs)),
      table_(capacity_, layer.outputs, Pages::kHuge),
      states_(embeddings.outputs) {}

const float* TokenLayer::find(int32_t token) const {
  const int32_t state = states_[token];
  return state >= kFirstRow ? table_[state - kFirstRow] : nullptr;
}

void TokenLayer::offer(int32_t token, const float* result) const {
  int32_t state = states_[token];
  if (state > kSeen || used_ >= capacity_) return;
  if (!states_[token].compare_exchange_strong(state, state + 1) || state == kUnseen) return;
  if (const int64_t row = used_++; row < capacity_) {
    table_.set(row, result);
    states_[token] = kFirstRow + row;
  }
}

TokenLayer::Lookup::Lookup(const TokenLayer& layer)
    : layer_(layer),
      inputs_(layer.layer_.gemm(), layer.layer_.depth()),
      gemm_(layer.layer_.outputs()) {}

Product TokenLayer::Lookup::start(const Ids& tokens) {
  inputs_.reserve(tokens.size());
  gemm_.reserve(tokens.size());
  missing_.clear();
  results_.clear();
  for (const int32_t token : tokens) {
    const float* result = layer_.find(token);
    if (!result) {
      layer_.embeddings_.read(token, inputs_, missing_.size());
      result = gemm_[missing_.size()];
      missing_.push_back(token);
    }
    results_.push_back(result);
  }
  return {&layer_.layer_, inputs_[0], int64_t(missing_.size()), into(gemm_)};
}

void TokenLayer::Lookup::finish() {
  for (size_t i = 0; i < missing_.size(); ++i) layer_.offer(missing_[i], gemm_[i]);
}

}  // namespace cover_fast::cpu::engine

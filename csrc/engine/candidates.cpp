#include "engine/candidates.h"

#include <numeric>

#include "engine/config.h"

namespace cover_fast::cpu::engine {
namespace {

using Bits = std::vector<uint64_t>;

void mark(Bits& bits, const int32_t* tokens, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    bits[tokens[i] / 64] |= uint64_t{tokens[i] != kPad} << tokens[i] % 64;
  }
}

TokenColumns marked(const Bits& bits, const Rows& rows) {
  Ids tokens;
  for (size_t i = 0; i < bits.size(); ++i) {
    for (uint64_t left = bits[i]; left; left &= left - 1) {
      tokens.push_back(64 * i + __builtin_ctzll(left));
    }
  }
  Linear layer(rows, tokens);
  return {std::move(tokens), std::move(layer)};
}

}  // namespace

OutputWeights::OutputWeights(const Gemm& gemm, const Affine& layer,
                             std::shared_ptr<const Shortlist> shortlist)
    : shortlist_(std::move(shortlist)) {
  whole_.tokens.resize(layer.outputs);
  std::iota(whole_.tokens.begin(), whole_.tokens.end(), 0);
  if (!shortlist_) {
    whole_.layer = Linear(gemm, layer);
    return;
  }
  rows_ = Rows(gemm, layer);
  frequent_bits_.resize(ceil_div(layer.outputs, 64));
  mark(frequent_bits_, shortlist_->frequent.data(), shortlist_->frequent.size());
  mark(frequent_bits_, &kEnd, 1);
  frequent_ = marked(frequent_bits_, rows_);
}

void OutputWeights::prepare_to_score() {
  if (!whole_.layer.outputs()) whole_.layer = Linear(rows_, whole_.tokens);
}

Candidates OutputWeights::candidates(const Request& request, bool scoring) const {
  if (!shortlist_ || scoring) return {&whole_, {}};
  Bits bits(frequent_bits_.size());
  for (const int32_t token : request.source) {
    mark(bits, shortlist_->translations.data() + token * shortlist_->width, shortlist_->width);
  }
  for (const Ids* ids : {&request.prefix, &request.required}) mark(bits, ids->data(), ids->size());
  for (size_t i = 0; i < bits.size(); ++i) bits[i] &= ~frequent_bits_[i];
  return {&frequent_, marked(bits, rows_)};
}

}  // namespace cover_fast::cpu::engine

#include "engine/ensemble.h"

#include "engine/attention.h"

namespace cover_fast::cpu::engine {

void Ensemble::step(const Plan& plan, Answer* answers) {
  for (const auto& member : members_) member->output.all_logits(plan, member->advance(plan));
  reserve_attention(attention_, plan, plan.rows());
  const int64_t tokens = plan.groups[0].memories->candidates.shared->tokens.size();
  parallel_for(plan.rows(), 8 * members_.size() * tokens, [&](int64_t begin, int64_t end) {
    plan.for_rows(begin, end, [&](const Group& group, int64_t first, int64_t count) {
      for (int64_t row = first; row < first + count; ++row) {
        answer(plan.constraints[row], group.memories->candidates, row, answers[row]);
        average_attention(plan, row, group.memories->length);
      }
    });
  });
}

// Tokens are chosen by their summed probability. Only the chosen ones then need a logarithm.
void Ensemble::answer(const Constraint& constraint, const Candidates& candidates, int64_t row,
                      Answer& out) const {
  Floats normalisers;
  for (const auto& member : members_) normalisers.push_back(member->output.log_sum_exp(row));
  out.finite =
      std::all_of(normalisers.begin(), normalisers.end(), [](float x) { return std::isfinite(x); });

  TopTokens top;
  top.reset(constraint, INFINITY);
  for (const TokenColumns* part : {candidates.shared, &candidates.own}) {
    for_each_strip(candidates, *part, [&](const Linear&, int64_t, Strip strip) {
      float sums[kStripSize] = {};
      for (size_t m = 0; m < members_.size(); ++m) {
        const float* logits = members_[m]->output.logits(row) + strip.column;
        kernels_.add_exps(logits, strip.size, normalisers[m], sums);
      }
      Maxima maxima;
      kernels_.find_maxima(sums, strip.size, maxima);
      top.offer(strip, sums, maxima);
    });
  }

  out.best = std::move(top.kept);
  for (ScoredToken& scored : out.best) {
    const auto log_prob = [&](size_t m) {
      return members_[m]->output.logits(row)[scored.column] - normalisers[m];
    };
    float highest = -INFINITY, sum = 0;
    for (size_t m = 0; m < members_.size(); ++m) highest = std::max(highest, log_prob(m));
    for (size_t m = 0; m < members_.size(); ++m) sum += std::exp(log_prob(m) - highest);
    scored.score = highest + std::log(sum / members_.size());
  }
}

void Ensemble::average_attention(const Plan& plan, int64_t row, int64_t length) const {
  float* mean = attention_[row];
  std::fill_n(mean, length, 0);
  int count = 0;
  for (const auto& member : members_) {
    const float* weights = member->attention(plan, row);
    if (!weights) continue;
    ++count;
    for (int64_t t = 0; t < length; ++t) mean[t] += (weights[t] - mean[t]) / count;
  }
}

const float* Ensemble::attention(const Plan& plan, int64_t row) const {
  const auto attends = [&](const auto& member) { return member->attention(plan, row); };
  return std::any_of(members_.begin(), members_.end(), attends) ? attention_[row] : nullptr;
}

}  // namespace cover_fast::cpu::engine

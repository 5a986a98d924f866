#include "engine/output.h"

#include "engine/decoder.h"

namespace cover_fast::cpu::engine {

void Output::best_tokens(const Plan& plan, const Inputs& features, Answer* answers) {
  run(plan, features, false);
  for_each(plan.rows(), 1024, [&](int64_t row) {
    auto& [best, finite] = answers[row];
    best.clear();
    for (const Part& part : parts_) {
      const auto& kept = part.rows[row].top.kept;
      best.insert(best.end(), kept.begin(), kept.end());
    }
    if (const size_t count = plan.constraints[row].count; best.size() > count) {
      std::nth_element(best.begin(), best.begin() + count, best.end());
      best.resize(count);
    }
    const float normaliser = log_sum_exp(row);
    for (ScoredToken& scored : best) scored.score -= normaliser;
    finite = std::isfinite(normaliser);
  });
}

void Output::all_logits(const Plan& plan, const Inputs& features) { run(plan, features, true); }

// Neighbouring sentences take the tokens that they share in one product.
void Output::divide(const Plan& plan) {
  tasks_.clear();
  const auto candidates = [&](size_t g) -> const Candidates& {
    return plan.groups[g].memories[member_].candidates;
  };
  const auto add = [&](size_t g, const TokenColumns& part, int64_t first_row) {
    const int64_t rows = plan.groups[g].first_row + plan.groups[g].rows - first_row;
    for_each_strip(candidates(g), part, [&](const Linear& layer, int64_t first, Strip strip) {
      tasks_.push_back({&layer, first, strip, first_row, rows});
    });
  };
  for (size_t first = 0, g = 0; g < plan.groups.size(); ++g) {
    if (g + 1 < plan.groups.size() && candidates(g + 1).shared == candidates(g).shared) continue;
    add(g, *candidates(g).shared, plan.groups[first].first_row);
    first = g + 1;
  }
  for (size_t g = 0; g < plan.groups.size(); ++g) {
    add(g, candidates(g).own, plan.groups[g].first_row);
  }
}

void Output::run(const Plan& plan, const Inputs& features, bool keep_logits) {
  divide(plan);
  int64_t cost = 0, width = logits_.width();
  for (const Task& task : tasks_) {
    cost += task.rows * task.strip.size * task.layer->depth();
    width = std::max(width, round_up(task.strip.column + task.strip.size, kWidestVector));
  }
  if (keep_logits) {
    if (width > logits_.width()) logits_ = Table<float>(width);
    logits_.reserve(plan.rows());
  }

  const int64_t parts = std::min<int64_t>(thread_count(), tasks_.size());
  parts_.resize(parts);
  Shares shares(parts, ceil_div(tasks_.size(), parts));
  for_each(parts, cost / parts, [&](int64_t index) {
    Part& part = parts_[index];
    part.logits.reserve(plan.rows());
    part.rows.resize(std::max<size_t>(part.rows.size(), plan.rows()));
    for (int64_t row = 0; row < plan.rows(); ++row) {
      part.rows[row].sums.clear();
      part.rows[row].top.reset(plan.constraints[row], plan.constraints[row].margin);
    }
    shares.work(index, [&](int64_t share, int64_t piece) {
      const size_t i = piece * parts + share;
      if (i >= tasks_.size()) return;
      const auto& [layer, first_column, strip, first_row, rows] = tasks_[i];
      const Target out =
          keep_logits ? into(logits_).at(first_row, strip.column) : into(part.logits);
      layer->apply_columns(features[first_row], rows, first_column, strip.size, out);
      for (int64_t r = 0; r < rows; ++r) {
        Seen& seen = part.rows[first_row + r];
        float* logits = out.at(r, 0).data;
        Maxima maxima;
        kernels_.find_maxima(logits, strip.size, maxima);
        seen.sums.push_back(kernels_.log_sum_exp(logits, strip.size, maxima.highest));
        if (!keep_logits) seen.top.offer(strip, logits, maxima);
      }
    });
  });
}

float Output::log_sum_exp(int64_t row) const {
  constexpr float kUnit = 0x1p38f;  // leaves room for 2^25 tokens
  float shift = -INFINITY;
  for (const Part& part : parts_) {
    for (const LogSumExp some : part.rows[row].sums) shift = std::max(shift, some.shift);
  }
  int64_t total = 0;
  for (const Part& part : parts_) {
    for (const LogSumExp some : part.rows[row].sums) {
      const float term = some.sum * std::exp(some.shift - shift);
      if (!std::isfinite(term)) return NAN;
      total += int64_t(term * kUnit);
    }
  }
  return shift + std::log(total / kUnit);
}

}  // namespace cover_fast::cpu::engine

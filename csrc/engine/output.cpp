#include "engine/output.h"

#include <cmath>
#include <stdexcept>

namespace cover_fast::cpu::engine {
namespace {

constexpr int64_t kStrip = 4 * kWidestPanel;

}  // namespace

// One of the parts into which a layer's columns are split, for some rows.
struct Output::Task {
  const Linear& layer;
  const int32_t* tokens;  // of the layer's columns, or null for all
  const Word* features;
  int64_t first_row, rows, part;
};

Output::Output(const Model& model, int64_t rows, int64_t keep, std::vector<Shortlist> shortlists)
    : model_(model),
      shortlists_(std::move(shortlists)),
      max_rows_(rows),
      keep_(std::min(keep, model.output.outputs())),
      parts_(std::min(thread_count(), ceil_div(model.output.outputs(), kStrip))),
      summaries_(parts_ * rows),
      best_(parts_ * rows, keep_),
      strips_(parts_ * rows, kStrip),
      wanted_(rows) {}

void Output::run(const Plan& plan, const Inputs& features, const uint8_t* allowed,
                 const int32_t* wanted) {
  const int64_t cost = model_.output.depth() * kStrip;
  if (shortlists_.empty()) {
    for_each_row(parts_, cost, [&](int64_t part) {
      scan({model_.output, nullptr, features[0], 0, plan.rows(), part}, allowed, wanted);
    });
    return;
  }
  const int64_t groups = plan.groups.size();
  for_each_row(parts_ * groups, cost, [&](int64_t task) {
    const Group& group = plan.groups[task / parts_];
    const auto& [tokens, layer] = shortlists_[group.sentence];
    scan({layer, tokens->data(), features[group.first], group.first, group.count, task % parts_},
         allowed, nullptr);
  });
}

void Output::scan(const Task& task, const uint8_t* allowed, const int32_t* wanted) {
  const int64_t columns = task.layer.outputs(), first_slot = slot(task.part, task.first_row);
  const int64_t share = round_up(ceil_div(columns, parts_), kWidestPanel);
  const int64_t end = std::min(columns, (task.part + 1) * share);
  std::fill_n(&summaries_[first_slot], task.rows, Summary{});

  for (int64_t first = task.part * share; first < end; first += kStrip) {
    const int64_t count = std::min(kStrip, end - first);
    task.layer.apply_columns(task.features, task.rows, first, count, {strips_[first_slot], kStrip});
    for (int64_t r = 0; r < task.rows; ++r) {
      const int64_t at = first_slot + r;
      float* logits = strips_[at];
      const float highest = model_.kernels.tally(logits, count, summaries_[at].total);
      if (wanted) {
        if (wanted[r] >= first && wanted[r] < first + count) wanted_[r] = logits[wanted[r] - first];
      } else if (summaries_[at].kept < keep_ || highest > best_[at]->logit) {
        offer(at, logits, first, count, task, allowed);
      }
    }
  }
}

void Output::offer(int64_t at, const float* logits, int64_t first, int64_t count, const Task& task,
                   const uint8_t* allowed) {
  const auto better = [](Token a, Token b) { return a.logit > b.logit; };
  Token* heap = best_[at];
  int64_t& kept = summaries_[at].kept;
  float bar = kept < keep_ ? -INFINITY : heap->logit;
  for (int64_t j = 0; j < count; ++j) {
    if (!(logits[j] > bar)) continue;
    const int32_t id = task.tokens ? task.tokens[first + j] : first + j;
    if (!allowed[id]) continue;
    if (kept == keep_) std::pop_heap(heap, heap + kept--, better);
    heap[kept] = {logits[j], id};
    std::push_heap(heap, heap + ++kept, better);
    if (kept == keep_) bar = heap->logit;
  }
}

float Output::log_sum_exp(int64_t row) const {
  LogSumExp all;
  for (int64_t part = 0; part < parts_; ++part) {
    all.shift = std::max(all.shift, summaries_[slot(part, row)].total.shift);
  }
  for (int64_t part = 0; part < parts_; ++part) {
    const LogSumExp some = summaries_[slot(part, row)].total;
    all.sum += some.sum * std::exp(some.shift - all.shift);
  }
  const float result = all.shift + std::log(all.sum);
  if (!std::isfinite(result)) {
    throw std::invalid_argument(
        "the model's scores are not finite: its weights are damaged, or overflow this precision");
  }
  return result;
}

void Output::continuations(int64_t row, int32_t parent, float total,
                           std::vector<Choice>& out) const {
  const float normaliser = log_sum_exp(row);
  for (int64_t part = 0; part < parts_; ++part) {
    const Token* tokens = best_[slot(part, row)];
    for (int64_t i = 0; i < summaries_[slot(part, row)].kept; ++i) {
      const float next = total + (tokens[i].logit - normaliser);
      if (std::isfinite(next)) out.push_back({next, parent, tokens[i].id});
    }
  }
}

}  // namespace cover_fast::cpu::engine

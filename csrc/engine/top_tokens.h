// The best tokens that a constraint allows, among scores that come a strip at a time.
#pragma once

#include <cmath>

#include "engine/plan.h"
#include "kernels/decoding.h"

namespace cover_fast::cpu::engine {

// A run of an output layer's columns.
struct Strip {
  const int32_t* tokens;  // ascending
  int64_t column, size;   // `column` is the first one's place among all of a sentence's
};

class TopTokens {
 public:
  // With a finite `margin`, scores must be logits.
  void reset(const Constraint& constraint, float margin) {
    constraint_ = &constraint, margin_ = margin, bar_ = -INFINITY;
    kept.clear();
  }

  // Most strips hold nothing above the bar, and most of the others in only one of their lanes.
  void offer(const Strip& strip, const float* scores, Maxima& maxima) {
    if (const int32_t forced = constraint_->forced; forced != Constraint::kFree) {
      const int64_t j =
          std::lower_bound(strip.tokens, strip.tokens + strip.size, forced) - strip.tokens;
      if (j < strip.size && strip.tokens[j] == forced) kept.push_back(scored(strip, scores, j));
      return;
    }
    // The best lanes go first, to raise the bar for the others.
    while (maxima.highest >= bar_ && maxima.highest > -INFINITY) {
      const int lane = take_best_lane(maxima);
      for (int64_t j = lane; j < strip.size; j += kWidestVector) {
        if (scores[j] >= bar_) consider(scored(strip, scores, j));
      }
    }
  }

  // Once there are enough, a heap with the worst on top.
  std::vector<ScoredToken> kept;

 private:
  static int take_best_lane(Maxima& maxima) {
    int best = 0;
    for (int i = 1; i < kWidestVector; ++i) best = maxima.lanes[i] == maxima.highest ? i : best;
    maxima.lanes[best] = maxima.highest = -INFINITY;
    for (const float lane : maxima.lanes) maxima.highest = std::max(maxima.highest, lane);
    return best;
  }

  static ScoredToken scored(const Strip& strip, const float* scores, int64_t j) {
    return {scores[j], strip.tokens[j], int32_t(strip.column + j)};
  }

  void consider(ScoredToken next) {
    const size_t count = constraint_->count;
    if (!constraint_->allows(next.token)) return;
    if (kept.size() < count) {
      kept.push_back(next);
      if (kept.size() == count) std::make_heap(kept.begin(), kept.end());
    } else if (next < kept.front()) {
      std::pop_heap(kept.begin(), kept.end());
      kept.back() = next;
      std::push_heap(kept.begin(), kept.end());
    }
    bar_ = std::max(bar_, next.score - margin_);
    if (kept.size() == count) bar_ = std::max(bar_, kept.front().score);
  }

  const Constraint* constraint_ = nullptr;
  float margin_ = 0, bar_ = 0;  // nothing below the bar can be among the best
};

}  // namespace cover_fast::cpu::engine

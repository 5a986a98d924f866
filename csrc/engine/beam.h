// One sentence's beam: the bookkeeping of decoding/pytorch/beam.py, with no model in sight.
//
// Hypotheses are paths in a tree that only grows, so a step copies nothing.
#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

#include "engine/array.h"

namespace cover_fast::cpu::engine {

// A way to continue the live hypothesis `parent`.
struct Choice {
  float total;
  int32_t parent, token;
};

struct Hypothesis {
  std::vector<int32_t> tokens;  // without the end token
  float log_prob;
  bool finished;
  std::vector<float> attention;  // [tokens + finished, width]
};

class Beam {
 public:
  // `width` is the length of a row of attention, or 0 to keep none.
  Beam(int64_t size, int64_t limit, int32_t end_token, int64_t width)
      : free_(size),
        limit_(limit),
        end_token_(end_token),
        nodes_(size * limit),
        attention_(size * limit, width) {
    live_.reserve(size), next_.reserve(size), ended_.reserve(size);
    live_.push_back({{0, 0, 0}, kRoot});
  }

  int64_t size() const { return live_.size(); }
  const Choice& operator[](int64_t i) const { return live_[i].choice; }

  // Takes the best choices, one for each free place. attention_of(i) is a live one's row.
  template <class Attention>
  void advance(std::vector<Choice>& choices, const Attention& attention_of) {
    const auto taken = choices.begin() + std::min<int64_t>(free_, choices.size());
    std::partial_sort(choices.begin(), taken, choices.end(), [](Choice a, Choice b) {
      return std::tie(b.total, a.parent, a.token) < std::tie(a.total, b.parent, b.token);
    });
    ++length_;
    next_.clear();
    std::for_each(choices.begin(), taken, [&](Choice choice) {
      nodes_[count_] = {live_[choice.parent].node, choice.token};
      attention_.set(count_, attention_of(choice.parent));
      const bool ends = choice.token == end_token_ || length_ == limit_;
      (ends ? ended_ : next_).push_back({choice, count_++});
      free_ -= ends;
    });
    live_.swap(next_);
  }

  std::vector<Hypothesis> results() const {
    std::vector<Hypothesis> found;
    for (const auto& [choice, last] : ended_) {
      std::vector<int64_t> path;
      for (int64_t node = last; node != kRoot; node = nodes_[node].previous) path.push_back(node);
      Hypothesis hypothesis{{}, choice.total, choice.token == end_token_, {}};
      std::for_each(path.rbegin(), path.rend(), [&](int64_t node) {
        if (nodes_[node].token != end_token_) hypothesis.tokens.push_back(nodes_[node].token);
        hypothesis.attention.insert(hypothesis.attention.end(), attention_[node],
                                    attention_[node + 1]);
      });
      found.push_back(std::move(hypothesis));
    }
    return found;
  }

 private:
  static constexpr int32_t kRoot = -1;
  struct Node {
    int32_t previous, token;
  };
  struct Tip {
    Choice choice;
    int32_t node;
  };

  int64_t free_, limit_, length_ = 0;
  int32_t end_token_, count_ = 0;
  Array<Node> nodes_;
  Table<float> attention_;
  std::vector<Tip> live_, next_, ended_;
};

}  // namespace cover_fast::cpu::engine

// One sentence's beam. It keeps the books, and knows neither the decoder nor the rules.
//
// Hypotheses are paths in a tree, so a step copies no history. A branch is freed as soon as no
// hypothesis lies on it, which keeps the memory for attention near that of the results.
#pragma once

#include <tuple>

#include "engine/array.h"

namespace cover_fast::cpu::engine {

// A way to continue the live hypothesis `parent`.
struct Choice {
  double total;
  int32_t parent, token;
  bool ends;
};

class Beam {
 public:
  // A hypothesis: its last choice, and where that stands in the tree.
  struct Tip : Choice {
    int32_t node, length;
  };

  // `width` is the length of a row of attention, or 0 to keep none. If the beam `shrinks`, a
  // hypothesis that has ended keeps its place for good.
  Beam(int64_t size, int32_t start_token, int64_t width, bool shrinks = true)
      : size_(size),
        width_(width),
        shrinks_(shrinks),
        live_{{{0, 0, start_token, false}, kNone, 0}} {}

  const std::vector<Tip>& live() const { return live_; }
  const std::vector<Tip>& ended() const { return ended_; }
  int64_t length() const { return length_; }
  int64_t free_places() const { return shrinks_ ? size_ - ended_.size() : size_; }
  // The last length at which the best of a step's choices ended, or 0.
  int64_t top_ending() const { return top_ending_; }

  // Takes the best choices, one for each free place. attention_of(i) is a live one's row, or null.
  template <class Attention>
  void advance(std::vector<Choice>& choices, const Attention& attention_of) {
    const auto taken = choices.begin() + std::min<int64_t>(free_places(), choices.size());
    std::partial_sort(choices.begin(), taken, choices.end(), [](const Choice& a, const Choice& b) {
      return std::tie(b.total, a.parent, a.token) < std::tie(a.total, b.parent, b.token);
    });
    ++length_;
    if (taken != choices.begin() && choices[0].ends) top_ending_ = length_;
    next_.clear();
    std::for_each(choices.begin(), taken, [&](const Choice& choice) {
      const float* attention = width_ ? attention_of(choice.parent) : nullptr;
      const int32_t node = grow(live_[choice.parent].node, choice.token, attention);
      std::vector<Tip>& tips = choice.ends ? ended_ : next_;
      tips.push_back({choice, node, length_});
    });
    for (const Tip& tip : live_) release(tip.node);
    live_.swap(next_);
  }

  Ids tokens(const Tip& tip) const {
    Ids path(tip.length);
    walk(tip, [&](int64_t t, const Node& node) { path[t] = node.token; });
    return path;
  }

  // [tip.length, width], or empty if there is none.
  std::vector<float> attention(const Tip& tip) const {
    std::vector<float> rows(tip.length * nodes_[tip.node].attention.size());
    walk(tip, [&](int64_t t, const Node& node) {
      std::copy(node.attention.begin(), node.attention.end(),
                rows.begin() + t * node.attention.size());
    });
    return rows;
  }

  int64_t nodes_in_use() const { return nodes_.size() - unused_.size(); }

 private:
  static constexpr int32_t kNone = -1;
  struct Node {
    int32_t previous, token, references;
    std::vector<float> attention;
  };

  int32_t grow(int32_t previous, int32_t token, const float* attention) {
    if (unused_.empty()) {
      unused_.push_back(nodes_.size());
      nodes_.emplace_back();
    }
    const int32_t index = unused_.back();
    unused_.pop_back();
    Node& node = nodes_[index];
    node.previous = previous;
    node.token = token;
    node.references = 1;
    if (attention) node.attention.assign(attention, attention + width_);
    if (previous != kNone) ++nodes_[previous].references;
    return index;
  }

  void release(int32_t node) {
    for (; node != kNone && --nodes_[node].references == 0; node = nodes_[node].previous) {
      unused_.push_back(node);
    }
  }

  template <class Visit>
  void walk(const Tip& tip, const Visit& visit) const {
    for (int32_t t = tip.length, node = tip.node; t--; node = nodes_[node].previous) {
      visit(t, nodes_[node]);
    }
  }

  int64_t size_, width_;
  bool shrinks_;
  int32_t length_ = 0, top_ending_ = 0;
  std::vector<Node> nodes_;
  Ids unused_;
  std::vector<Tip> live_, next_, ended_;
};

}  // namespace cover_fast::cpu::engine

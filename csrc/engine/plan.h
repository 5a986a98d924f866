// What the beams and the rules ask of a decoder at one step, and what it answers.
//
// A row is a live hypothesis. Rows that continue the same parent differ only in their last token,
// so a decoder may do the work that does not see that token once for each parent.
#pragma once

#include "engine/array.h"

namespace cover_fast::cpu::engine {

struct Memory;

// The output layer writes no logits, so the rules reach it as data.
struct Constraint {
  static constexpr int32_t kFree = -1;

  int32_t forced = kFree;  // if a token, the others below mean nothing
  const uint8_t* banned;   // a flag for each token
  const Ids* required;     // allowed although they are banned
  Ids barred;              // at this step
  int64_t count;           // how many of the best tokens are wanted
  float margin;            // and how far behind the best they may be

  bool allows(int32_t token) const {
    const auto in = [&](const Ids& ids) { return std::count(ids.begin(), ids.end(), token) > 0; };
    return (!banned[token] || in(*required)) && !in(barred);
  }
};

// A token that may come next.
struct ScoredToken {
  float score;  // in a decoder's answer, the log-probability
  int32_t token, column;

  bool operator<(const ScoredToken& other) const {  // better first
    return score != other.score ? score > other.score : token < other.token;
  }
};

struct Answer {
  std::vector<ScoredToken> best;  // in no order
  bool finite;                    // false if the model's scores were not
};

// One sentence's rows, and their parents.
struct Group {
  const Memory* memories;  // one for each model
  int64_t first_row, rows, first_parent, parents;
};

struct Plan {
  static constexpr int32_t kFirstState = -1;

  std::vector<Group> groups;
  Ids tokens, parent_of;                // by row; the latter counts in `parents`
  Ids parents;                          // rows of the step before, or kFirstState
  std::vector<Constraint> constraints;  // by row, with spare ones after the last

  int64_t rows() const { return tokens.size(); }
  void clear() {
    groups.clear();
    tokens.clear();
    parent_of.clear();
    parents.clear();
  }

  void add_group(const Memory* memories) {
    groups.push_back({memories, rows(), 0, int64_t(parents.size()), 0});
  }

  // Adds to the last group, and returns the constraint that is to be filled in.
  Constraint& add_row(int32_t token, int32_t parent) {
    Group& group = groups.back();
    const auto found = std::find(parents.begin() + group.first_parent, parents.end(), parent);
    tokens.push_back(token);
    parent_of.push_back(found - parents.begin());
    ++group.rows;
    if (found == parents.end()) {
      parents.push_back(parent);
      ++group.parents;
    }
    constraints.resize(std::max(constraints.size(), tokens.size()));
    return constraints[rows() - 1];
  }

  // Calls body(group, parent) for a range of the parents.
  template <class Body>
  void for_parents(int64_t begin, int64_t end, const Body& body) const {
    for (const Group& group : groups) {
      const int64_t last = std::min(end, group.first_parent + group.parents);
      for (int64_t p = std::max(begin, group.first_parent); p < last; ++p) body(group, p);
    }
  }

  // Calls body(group, first, count) for each group's part of a range of the rows.
  template <class Body>
  void for_rows(int64_t begin, int64_t end, const Body& body) const {
    for (const Group& group : groups) {
      const int64_t first = std::max(begin, group.first_row);
      const int64_t count = std::min(end, group.first_row + group.rows) - first;
      if (count > 0) body(group, first, count);
    }
  }
};

}  // namespace cover_fast::cpu::engine

// Where the tokens of a batch lie among the rows of an array.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace cover_fast::cpu {

// One description serves padded batches with either axis first, packed ones, and sequences laid end
// to end. The sequences may stand in any order, and may be empty.
struct Sequences {
  std::vector<int64_t> lengths, first_rows;  // by sequence
  std::vector<int64_t> step_rows;            // by step: how far its row lies past the first
  int64_t rows = 0;                          // of the whole array, with any padding

  int64_t count() const { return lengths.size(); }
  int64_t row(int64_t sequence, int64_t step) const {
    return first_rows[sequence] + step_rows[step];
  }
};

// Called between the steps of long work, on any of its threads. It throws to end the work.
using Poll = std::function<void()>;

}  // namespace cover_fast::cpu

// The rule by which threads share a recurrence.
//
// Either each thread takes its own group of sequences through all steps, and never waits for
// another; or the threads share the weights of every step, and meet after it. Every group reads all
// the weights at every step. That is free from a core's own cache, and from the shared one it hides
// behind the products of enough rows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/runtime.h"

namespace cover_fast::cpu {

// So many words of weights stay in one core's cache from step to step, and in the shared cache.
constexpr int64_t kOwnCacheWords = 3 << 16, kSharedCacheWords = 1 << 21;

// Into how many groups to divide sequences of so many rows in all. One means sharing the weights.
inline int64_t sequence_groups(int64_t words, int64_t rows, int64_t steps, int64_t threads) {
  constexpr int64_t kLeastRows = 6, kWordsHiddenByARow = 1 << 17;
  if (words > kSharedCacheWords || steps == 0 || threads <= 1) return 1;
  const int64_t enough =
      words <= kOwnCacheWords ? 1 : std::max(kLeastRows, words / kWordsHiddenByARow);
  return std::clamp<int64_t>(rows / steps / enough, 1, threads);
}

// Calls body(first, last) on groups of packed sequences with about equal numbers of rows. With
// only one group, the body's own `parallel_for` has all the threads.
template <class Body>
void for_each_sequence_group(int64_t words, const int64_t* step_rows, int64_t steps, int64_t batch,
                             const Body& body) {
  const int64_t rows = step_rows[steps];
  const int64_t groups = sequence_groups(words, rows, steps, thread_count());
  if (groups == 1) return body(0, batch);
  const auto start_of = [&](int64_t group) {
    int64_t sequences = 0;
    for (int64_t left = rows * group / groups, length = steps; left > 0; left -= length) {
      while (step_rows[length] - step_rows[length - 1] <= sequences) --length;
      ++sequences;
    }
    return sequences;
  };
  parallel_for(groups, rows * words / 32 / groups, [&](int64_t begin, int64_t end) {
    body(start_of(begin), end == groups ? batch : start_of(end));
  });
}

}  // namespace cover_fast::cpu

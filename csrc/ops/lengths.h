// Sentences' lengths, checked before a kernel finds rows by them.
#pragma once

#include <algorithm>
#include <functional>

#include "arguments.h"

namespace cover_fast::cpu {

// A copy, so that nothing can change a length between this check and its use.
inline std::vector<int64_t> checked_lengths(const Tensor& any, int64_t longest,
                                            const char* name = "lengths") {
  check_dimensions(name, any, 1);
  const Tensor dense = cpu_floats().with(ScalarType::Long).checked(name, any, any.sizes());
  const std::vector<int64_t> lengths(input<int64_t>(dense), input<int64_t>(dense) + dense.size(0));
  for (const int64_t length : lengths) {
    if (length < 0 || length > longest) {
      refuse(name, " must be between 0 and ", longest, ", got ", length);
    }
  }
  return lengths;
}

// The row at which each step of packed sentences starts, and then the number of rows.
inline std::vector<int64_t> checked_step_rows(const std::vector<int64_t>& lengths, int64_t rows) {
  if (const auto at = std::is_sorted_until(lengths.begin(), lengths.end(), std::greater<>());
      at != lengths.end()) {
    refuse("lengths of packed rows must not increase, got ", at[-1], " and then ", *at);
  }
  std::vector<int64_t> step_rows{0};
  for (int64_t t = 0, sentences = lengths.size(); sentences && t < lengths[0]; ++t) {
    while (lengths[sentences - 1] <= t) --sentences;
    step_rows.push_back(step_rows.back() + sentences);
  }
  if (step_rows.back() != rows) {
    refuse("lengths must add up to the ", rows, " rows of x, got ", step_rows.back());
  }
  return step_rows;
}

}  // namespace cover_fast::cpu

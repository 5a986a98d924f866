// Drawing a token. The random number follows from the stream and the step alone, and the draw does
// not depend on the order of the candidates, so a sample is the same in any batch.
#pragma once

#include <cmath>

#include "engine/plan.h"
#include "engine/request.h"

namespace cover_fast::cpu::engine {

// SplitMix64 (Steele et al., 2014), as a number from 0 up to 1.
inline double uniform(uint64_t stream, uint64_t counter) {
  uint64_t z = stream + (counter + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return ((z ^ z >> 31) >> 11) * 0x1p-53;
}

// Leaves one of the candidates, which are already the `top_k`.
inline void draw(const Sampling& sampling, uint64_t stream, int64_t step,
                 std::vector<Candidate>& candidates) {
  if (candidates.size() < 2) return;
  const float highest = std::min_element(candidates.begin(), candidates.end())->score;
  const float coldness = std::min(1 / sampling.temperature, 1e30);
  // Integers, whose sum has no rounding for the order to change.
  const auto weight = [&](const Candidate& candidate) {
    const float exponent = (candidate.score - highest) * coldness;
    return exponent > -27 ? int64_t(std::exp(exponent) * 0x1p38f) : 0;
  };
  int64_t total = 0;
  for (const Candidate& candidate : candidates) total += weight(candidate);

  // The likeliest candidate whose weight, with that of all before it, reaches `mass`. They are
  // sorted only as far as that takes, which is seldom far.
  size_t sorted = 0;
  const auto reaching = [&](double mass, int64_t& sum) {
    sum = 0;
    for (size_t i = 0;; ++i) {
      if (i == sorted) {
        sorted = std::min(candidates.size(), 8 * sorted + 16);
        std::partial_sort(candidates.begin() + i, candidates.begin() + sorted, candidates.end());
      }
      sum += weight(candidates[i]);
      if (sum >= mass || i + 1 == candidates.size()) return candidates[i];
    }
  };
  if (sampling.top_p < 1) reaching(sampling.top_p * total, total);
  candidates.assign({reaching(uniform(stream, step) * total, total)});
}

}  // namespace cover_fast::cpu::engine

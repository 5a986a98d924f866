// Drawing a token. The random number follows from the stream and the step alone, and the draw does
// not depend on the order of the tokens, so a sample is the same in any batch.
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

// Leaves one of the tokens, which are already the `top_k`.
inline void draw(const Sampling& sampling, uint64_t stream, int64_t step,
                 std::vector<ScoredToken>& tokens) {
  if (tokens.size() < 2) return;
  const float highest = std::min_element(tokens.begin(), tokens.end())->score;
  const float coldness = std::min(1 / sampling.temperature, 1e30);
  // Integers, whose sum has no rounding for the order to change.
  const auto weight = [&](const ScoredToken& scored) {
    const float exponent = (scored.score - highest) * coldness;
    return exponent > -27 ? int64_t(std::exp(exponent) * 0x1p38f) : 0;
  };
  int64_t total = 0;
  for (const ScoredToken& scored : tokens) total += weight(scored);

  // The likeliest token whose weight, with that of all before it, reaches `mass`. They are
  // sorted only as far as that takes, which is seldom far.
  size_t sorted = 0;
  const auto reaching = [&](double mass, int64_t& sum) {
    sum = 0;
    for (size_t i = 0;; ++i) {
      if (i == sorted) {
        sorted = std::min(tokens.size(), 8 * sorted + 16);
        std::partial_sort(tokens.begin() + i, tokens.begin() + sorted, tokens.end());
      }
      sum += weight(tokens[i]);
      if (sum >= mass || i + 1 == tokens.size()) return tokens[i];
    }
  };
  if (sampling.top_p < 1) reaching(sampling.top_p * total, total);
  tokens.assign({reaching(uniform(stream, step) * total, total)});
}

}  // namespace cover_fast::cpu::engine

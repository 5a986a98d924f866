// From a row of logits to its loss and the loss's gradient, while the row is in a near cache.
#pragma once

#include "functions.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// `x` in the first `lanes`, and `rest` in the others.
inline Vec filled(Vec x, Whole, float) { return x; }

inline Vec filled(Vec x, int lanes, float rest) {
  for (int i = lanes; i < kLanes; ++i) x[i] = rest;
  return x;
}

inline float cross_entropy_of_row(const CrossEntropy& in, float* row, int64_t target) {
  constexpr float kNothing = -std::numeric_limits<float>::infinity();
  const auto logits = [&](int64_t j, auto lanes) {
    return load(row + j, lanes) + load(in.bias + j, lanes);
  };
  Vec highest = splat(kNothing);
  for_each_vector(in.size, [&](int64_t j, auto lanes) {
    highest = at_least(highest, filled(logits(j, lanes), lanes, kNothing));
  });
  const float shift = max(highest), right = row[target] + in.bias[target] - shift;

  Vec all{}, exps{};
  for_each_vector(in.size, [&](int64_t j, auto lanes) {
    const Vec shifted = logits(j, lanes) - shift, power = exp(shifted);
    all += filled(shifted, lanes, 0);
    exps += filled(power, lanes, 0);
    store(row + j, power, lanes);
  });

  const float total = sum(exps), scale = 1 / total, spread = in.smoothing / in.size;
  for_each_vector(in.size, [&](int64_t j, auto lanes) {
    store(row + j, load(row + j, lanes) * scale - spread, lanes);
  });
  row[target] -= 1 - in.smoothing;
  const float loss = std::log(total) - (1 - in.smoothing) * right;
  return in.smoothing ? loss - spread * sum(all) : loss;  // a logit may be minus infinity
}

inline void cross_entropy(const CrossEntropy& in) {
  parallel_for(in.rows, in.size, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      in.losses[r] = cross_entropy_of_row(in, in.sums + r * in.size, in.targets[r]);
    }
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

// exp and its relatives on vectors, good to a few units in the last place. NaN gives NaN.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// exp of anything within this is a normal float.
constexpr float kExpLimit = 87;

// exp(x) = power (1 + fraction)
struct SplitExp {
  Vec power, fraction;
};

// For x within kExpLimit. With x = n ln 2 + r, the power is 2^n and the fraction exp(r) - 1.
inline SplitExp split_exp(Vec x) {
  // Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  constexpr float kLog2E = 1.44269504f, kLn2High = 0x1.62e4p-1f, kLn2Low = 1.42860682e-6f;
  const Vec rounded = x * kLog2E + kRounder;
  const Vec n = rounded - kRounder;
  const Vec r = x - n * kLn2High - n * kLn2Low;

  Vec series = r * (1.f / 5040) + 1.f / 720;
  series = series * r + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 1.f / 2;
  return {(Vec)((Bits)rounded << 23), series * (r * r) + r};
}

inline Vec clamp_exponent(Vec x, float limit = kExpLimit) {
  return at_most(at_least(x, splat(-limit)), splat(limit));
}

inline Vec exp_within_limit(Vec x) {
  const auto [power, fraction] = split_exp(x);
  return power * fraction + power;
}

// Zero in place of denormal results, which are slow to compute with.
inline Vec exp(Vec x) { return x < -kExpLimit ? Vec{} : exp_within_limit(clamp_exponent(x)); }

inline Vec tanh(Vec x) {
  const auto [power, fraction] = split_exp(clamp_exponent(x + x));
  const Vec expm1 = power * fraction + (power - 1.f);
  return expm1 / (expm1 + 2.f);
}

// Exactly zero far below it. The least slope there, times a huge input, would be a large gradient.
inline Vec sigmoid(Vec x) {
  const Vec y = 1.f / (1.f + exp_within_limit(clamp_exponent(-x)));
  return x < -kExpLimit ? Vec{} : y;
}

// sigmoid(gate) tanh(x), in one division. Past the limit both lie within 1e-13 of their ends.
[[gnu::always_inline]] inline Vec gated_tanh(Vec gate, Vec x) {
  constexpr float kLimit = 30;
  const auto [power, fraction] = split_exp(clamp_exponent(x + x, kLimit));
  const Vec expm1 = power * fraction + (power - 1.f);
  return expm1 / ((expm1 + 2.f) * (1.f + exp_within_limit(clamp_exponent(-gate, kLimit))));
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

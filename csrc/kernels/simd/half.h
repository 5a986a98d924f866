// Finite numbers in IEEE half precision, as weights are stored. All arithmetic is in float32.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct [[gnu::may_alias]] Half {
  uint16_t bits;
};

constexpr float kLargestHalf = 65504, kSmallestNormalHalf = 0x1p-14f, kHalfUnit = 0x1p-24f;
// From a half's exponent to a float's, and the bits of the fraction that a half lacks.
constexpr uint32_t kExponentShift = (127 - 15) << 23, kDroppedBits = 13;

// Rounds to the nearest, and a tie to the even one. `x` is within kLargestHalf.
inline Half to_half(float x) {
  const float magnitude = x < 0 ? -x : x;
  const uint32_t moved = (bits_of(&x) & 0x7fffffff) - kExponentShift;
  const uint32_t odd = moved >> kDroppedBits & 1;
  const uint32_t normal = (moved + (1 << (kDroppedBits - 1)) - 1 + odd) >> kDroppedBits;
  const uint32_t subnormal = nearest(magnitude / kHalfUnit) & 0x7fff;
  const uint32_t sign = bits_of(&x) >> 31 << 15;
  return {uint16_t(sign | (magnitude < kSmallestNormalHalf ? subnormal : normal))};
}

inline float to_float(Half x) {
  const uint32_t magnitude = x.bits & 0x7fff;
  float normal;
  store_bits(&normal, (magnitude << kDroppedBits) + kExponentShift);
  const float value = normal < kSmallestNormalHalf ? magnitude * kHalfUnit : normal;
  return x.bits >> 15 ? -value : value;
}

// Only where one instruction widens a vector. In software that takes longer than the products do.
#if defined(COVER_FAST_F16C) || defined(__aarch64__)
#define COVER_FAST_HALVES

inline Vec load(const Half* from) {
  typedef uint16_t Halves __attribute__((vector_size(2 * kLanes), aligned(2), may_alias));
  const Halves& halves = *reinterpret_cast<const Halves*>(from);
  Vec x;
#if defined(__aarch64__)
  asm("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(halves));
#else
  asm("vcvtph2ps %1, %0" : "=v"(x) : "m"(halves));
#endif
  return x;
}
#endif

}  // namespace cover_fast::cpu::COVER_FAST_ISA

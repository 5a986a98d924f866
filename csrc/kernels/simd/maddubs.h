// The quantised products on AVX2 and AVX-512 without VNNI, for which the including file defines
// `maddubs` and `madd`. The first takes sums of two products of an unsigned and a signed byte.
// Those saturate at 16 bits, so it serves only four-bit weights, which are too small for that.
#pragma once

#include "dot.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

inline Ints add_pairs(Ints sums, Bits weights, int32_t inputs) {
  return in_register((Ints)((Bits)sums + (Bits)madd((Ints)weights, Ints{} + inputs)));
}

struct NibbleDot : WholeWords {
  using Sums = Shorts;

  static Sums add(Sums sums, Bits nibbles, int32_t input) {
    return in_register(sums + (Shorts)maddubs(nibbles, Ints{} + input));
  }

  static Ints total(Sums sums) { return madd((Ints)sums, (Ints)(Shorts{} + 1)); }
};
constexpr int kNibbleRun = 4;  // 16 products of at most 15 * 127 fit 16 bits

}  // namespace cover_fast::cpu::COVER_FAST_ISA

#include "widened.h"

namespace cover_fast::cpu::COVER_FAST_ISA {
using Dot = WidenedDot;
}

#include "quantized.h"

// The quantised products on x86's VNNI, for which the including file defines `dpbusd` and
// `add_pairs`. The first wants one operand unsigned, so int8 weights are stored with 128 added, and
// 128 times the inputs' sum is taken off at the end.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct Dot {
  static constexpr int kVectors = kRegisters / 8;
  static constexpr uint32_t kWeightOffset = 128;
  static constexpr bool kSaturates = false;

  using Weights = Bits;
  using Sums = Ints;  // as __m512i, GCC copies each sum to the stack and back in every round

  static Weights load(const Word* from) { return (Bits)COVER_FAST_ISA::load(from); }

  static void add(Sums& sums, Weights weights, const int8_t* four) {
    int32_t bits;
    std::memcpy(&bits, four, sizeof(bits));
    sums = dpbusd(sums, weights, bits);
  }

  static Ints total(Sums sums) { return sums; }
};

using NibbleDot = Dot;
constexpr int kNibbleRun = kInt4Group / 8;

}  // namespace cover_fast::cpu::COVER_FAST_ISA

#include "quantized.h"

// The quantised products on x86's VNNI, for which the including file defines `dpbusd` and
// `add_pairs`. The first wants one operand unsigned, so int8 weights are stored with 128 added.
#pragma once

#include "dot.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct Dot : WholeWords {
  static constexpr uint32_t kOffsets = 0x80808080;

  static Ints add(Ints sums, Bits weights, int32_t input) { return dpbusd(sums, weights, input); }
};

using NibbleDot = Dot;
constexpr int kNibbleRun = kInt4Group / 8;

}  // namespace cover_fast::cpu::COVER_FAST_ISA

#include "quantized.h"

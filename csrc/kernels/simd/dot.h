// What the `Dot`s of integer_tile.h have in common.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));  // two for each column
typedef uint16_t UnsignedShorts __attribute__((vector_size(4 * kLanes)));

// The base of a `Dot` whose instruction takes whole words as they are.
struct WholeWords {
  static constexpr int kParts = 1;
  static constexpr uint32_t kOffsets = 0;
  using Sums = Ints;  // as __m512i, GCC copies each sum to the stack and back in every round

  static Bits part(Bits weights, int) { return weights; }
  static Ints total(Sums sums) { return sums; }

  // From the words of an input, which lie at the end of `out`, to kParts words for each.
  static void spread(const Word*, int64_t, Word*) {}
};

}  // namespace cover_fast::cpu::COVER_FAST_ISA

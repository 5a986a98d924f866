// Dropout from a counter: whether an element is kept is a hash of the seed and its index. So no
// mask is stored, and neither the threads nor the instruction set change the draw.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// The constants are those of Chris Wellons's lowbias32.
inline Bits hash(Bits x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

// After one round, draws at some distances still agree more often than by chance.
inline Bits random_bits(Bits counter, uint64_t seed) {
  return hash(hash(counter + uint32_t(seed)) ^ uint32_t(seed >> 32));
}

inline void dropout(const Dropout& in) {
  const uint32_t least_kept = in.rate * 0x1p32;
  const Vec scale = splat(1 / (1 - in.rate));
  Bits lane{};
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  parallel_for(in.size, 1, [&](int64_t begin, int64_t end) {
    for_each_vector(end - begin, [&](int64_t offset, auto lanes) {
      const int64_t i = begin + offset;
      const Vec factor = random_bits(lane + uint32_t(i), in.seed) >= least_kept ? scale : Vec{};
      store(in.y + i, load(in.x + i, lanes) * factor, lanes);
    });
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

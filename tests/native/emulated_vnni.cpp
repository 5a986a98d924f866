// The VNNI products on any x86 processor: the same source on generic vectors of LANES floats, with
// its instructions written out as Intel's manual defines them.
#include "kernels/target.h"

#define COVER_FAST_ISA ISA
#define COVER_FAST_LANES LANES
#define COVER_FAST_EMULATED
#include "kernels/simd/plain_pairs.h"

namespace cover_fast::cpu::ISA {

inline Ints dpbusd(Ints sums, Bits weights, int32_t inputs) {
  for (int i = 0; i < kLanes; ++i) {
    for (int shift = 0; shift < 32; shift += 8) {
      sums[i] += uint8_t(weights[i] >> shift) * int8_t(inputs >> shift);
    }
  }
  return sums;
}

}  // namespace cover_fast::cpu::ISA

#include "kernels/simd/vnni.h"

// Included first by each file that compiles simd/ for an instruction set.
//
// The set is switched on by a pragma, after these headers, and not by a compiler flag. Otherwise
// the linker could keep an AVX-512 copy of some inline library function for every caller. So the
// files in simd/ include nothing from outside that folder: what they need is listed here.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "kernels/kernels.h"
#include "kernels/runtime.h"
#include "kernels/sharing.h"

#define COVER_FAST_PRAGMA(text) _Pragma(#text)
#define COVER_FAST_UNROLL COVER_FAST_PRAGMA(GCC unroll 16)

#if defined(__clang__)
#define COVER_FAST_BEGIN_TARGET(features) \
  COVER_FAST_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define COVER_FAST_END_TARGET COVER_FAST_PRAGMA(clang attribute pop)
#else
#define COVER_FAST_BEGIN_TARGET(features) \
  COVER_FAST_PRAGMA(GCC push_options) COVER_FAST_PRAGMA(GCC target(features))
#define COVER_FAST_END_TARGET COVER_FAST_PRAGMA(GCC pop_options)
#endif

// A vector of floats as wide as the instruction set's registers, on the compiler's own vector
// types. With COVER_FAST_EMULATED, the source for any width compiles and runs on any processor.
#pragma once

namespace cover_fast::cpu::COVER_FAST_ISA {

constexpr int kLanes = COVER_FAST_LANES;
#if defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = kLanes == 16 ? 32 : 16;
#endif
constexpr int kLineBytes = 64, kLine = kLineBytes / sizeof(float);  // of the cache

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16)));
typedef float UnalignedQuad __attribute__((vector_size(16), aligned(4), may_alias));

inline Vec splat(float x) { return x - Vec{}; }

// Loads and stores take `Whole`, or the number of lanes left at the end of a row.
struct Whole {
  constexpr operator int() const { return kLanes; }
};

inline Vec load(const float* from, Whole = {}) {
  return *reinterpret_cast<const UnalignedVec*>(from);
}

inline void store(float* to, Vec x, Whole = {}) { *reinterpret_cast<UnalignedVec*>(to) = x; }

// A small layer has little but the ends of rows, so masks serve where there are any.
// AddressSanitizer would not see through them.
#if COVER_FAST_LANES == 4 || defined(COVER_FAST_EMULATED) || defined(__SANITIZE_ADDRESS__)
inline Vec load(const float* from, int lanes) {
  Vec x{};
  std::memcpy(&x, from, lanes * sizeof(float));
  return x;
}

inline void store(float* to, Vec x, int lanes) { std::memcpy(to, &x, lanes * sizeof(float)); }
#elif COVER_FAST_LANES == 8
inline __m256i first_lanes(int count) { return (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count); }
inline Vec load(const float* from, int lanes) {
  return _mm256_maskload_ps(from, first_lanes(lanes));
}
inline void store(float* to, Vec x, int lanes) { _mm256_maskstore_ps(to, first_lanes(lanes), x); }
#else
inline __mmask16 first_lanes(int count) { return (1u << count) - 1; }
inline Vec load(const float* from, int lanes) {
  return _mm512_maskz_loadu_ps(first_lanes(lanes), from);
}
inline void store(float* to, Vec x, int lanes) { _mm512_mask_storeu_ps(to, first_lanes(lanes), x); }
#endif

// Between a0 b0 c0 a1 b1 c1 ... in memory and three vectors. The compiler finds the shuffles.
template <class Lanes>
inline void load_triples(const float* from, Vec (&parts)[3], Lanes lanes) {
  alignas(Vec) float split[3][kLanes] = {};
  const int count = lanes;
  COVER_FAST_PRAGMA(GCC unroll 1)
  for (int i = 0; i < count; ++i) {
    for (int k = 0; k < 3; ++k) split[k][i] = from[3 * i + k];
  }
  for (int k = 0; k < 3; ++k) parts[k] = load(split[k]);
}

template <class Lanes>
inline void store_triples(float* to, const Vec (&parts)[3], Lanes lanes) {
  alignas(Vec) float split[3][kLanes];
  for (int k = 0; k < 3; ++k) store(split[k], parts[k]);
  const int count = lanes;
  COVER_FAST_PRAGMA(GCC unroll 1)
  for (int i = 0; i < count; ++i) {
    for (int k = 0; k < 3; ++k) to[3 * i + k] = split[k][i];
  }
}

// Calls body(offset, lanes) along a row of `size` floats.
template <class Body>
[[gnu::always_inline, gnu::flatten]] inline void for_each_vector(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, Whole{});
  if (i < size) body(i, static_cast<int>(size - i));
}

// Calls body(first, size) over 0..count, with size a compile-time constant of at most kMax.
template <int kMax, class Body>
inline void for_each_tile(int64_t count, const Body& body, int64_t first = 0) {
  for (; first + kMax <= count; first += kMax) body(first, std::integral_constant<int, kMax>{});
  if constexpr (kMax > 1) for_each_tile<kMax - 1>(count, body, first);
}

// The lanes of a and b in turn, from kFirst on.
template <int kFirst, int... kIndex>
inline Vec zip(Vec a, Vec b, std::integer_sequence<int, kIndex...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (kFirst + kIndex / 2 + kIndex % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Bits{(kFirst + kIndex / 2 + kIndex % 2 * kLanes)...});
#endif
}

template <int kFirst>
inline Vec zip(Vec a, Vec b) {
  return zip<kFirst>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// A perfect shuffle of the rows, log2(kLanes) times over.
[[gnu::always_inline]] inline void transpose(Vec (&rows)[kLanes]) {
  constexpr int kHalf = kLanes / 2;
  COVER_FAST_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vec zipped[kLanes];
    COVER_FAST_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      zipped[2 * i] = zip<0>(rows[i], rows[i + kHalf]);
      zipped[2 * i + 1] = zip<kHalf>(rows[i], rows[i + kHalf]);
    }
    COVER_FAST_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

// The sum of every fourth lane.
[[gnu::always_inline]] inline Quad fold(Vec x) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &x, sizeof x);
  for (int i = 1; i < kLanes / 4; ++i) quads[0] += quads[i];
  return quads[0];
}

inline float sum(Vec x) {
  const Quad quad = fold(x);
  return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

// The sums of four vectors, for little more than the price of one.
[[gnu::always_inline]] inline Quad sum_each(const Vec (&x)[4]) {
  const auto halve = [&](Vec a, Vec b) { return zip<0>(a, b) + zip<kLanes / 2>(a, b); };
  return fold(halve(halve(x[0], x[2]), halve(x[1], x[3])));
}

// These keep a NaN in `x`.
inline Vec at_least(Vec x, Vec floor) { return x < floor ? floor : x; }
inline Vec at_most(Vec x, Vec ceiling) { return x > ceiling ? ceiling : x; }

inline float max(Vec x) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &x, sizeof x);
  Quad most = quads[0];
  for (int i = 1; i < kLanes / 4; ++i) most = quads[i] > most ? quads[i] : most;
  return std::max(std::max(most[0], most[2]), std::max(most[1], most[3]));
}

inline Vec abs(Vec x) { return (Vec)((Bits)x & 0x7fffffff); }

inline uint32_t bits_of(const float* word) {
  uint32_t bits;
  std::memcpy(&bits, word, sizeof(bits));
  return bits;
}

inline void store_bits(float* word, uint32_t bits) { std::memcpy(word, &bits, sizeof(bits)); }

// Makes the compiler compute `x` here, and forget its value. Otherwise GCC takes all the products
// of a tile first, and has no registers left for their sums.
template <class Vector>
[[gnu::always_inline]] inline Vector in_register(Vector x) {
#if defined(__x86_64__) && !defined(COVER_FAST_EMULATED)
  asm volatile("" : "+v"(x));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(x));
#else
  asm volatile("" : "+m"(x));
#endif
  return x;
}

// The nearest integer to x, in the lowest bits.
inline uint32_t nearest(float x) {
  const float rounded = x + 0x1.8p23f;
  return bits_of(&rounded);
}

inline Bits nearest(Vec x) { return (Bits)(x + 0x1.8p23f); }

}  // namespace cover_fast::cpu::COVER_FAST_ISA

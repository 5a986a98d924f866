// Matrix products (GEMM) with weights that are packed once, in one precision on one ISA.
//
// Weights and activations are encoded row by row into 32-bit words, which only the table that made
// them can read. A row of weights carries its bias and its scale among its words, so any choice of
// rows can be packed without further bookkeeping. All but `convolve` runs on the caller's thread.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/matrix.h"

// Older compilers do not know these instructions.
#if defined(__x86_64__) && (__clang_major__ >= 13 || __GNUC__ >= 11)
#define COVER_FAST_AVX_VNNI
#define COVER_FAST_AVX512_BF16
#if defined(__linux__)
#define COVER_FAST_AMX
#endif
#endif

namespace cover_fast::cpu {

using Word = float;  // any 32 bits

struct ConvForward;

struct Gemm {
  int64_t (*weight_words)(int64_t depth);
  int64_t (*input_words)(int64_t depth);
  void (*encode_weights)(const float* row, int64_t depth, float bias, Word* out);
  void (*encode_input)(const float* row, int64_t depth, Word* out);
  // From up to kWidestPanel encoded rows to a block of kWidestPanel * words.
  void (*pack)(const Word* const* rows, int64_t count, int64_t words, Word* block);
  // out[i, j] = input i . weights j + bias j. The weights are blocks, one after the other.
  void (*multiply)(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                   int64_t columns, Target out);
  // Repeats the instructions that `multiply` multiplies with, on registers alone, and returns how
  // many products that made. No product can be faster, so benchmarks take it for their ceiling.
  int64_t (*peak)(int64_t rounds);
  // From a block to its weights [kWidestPanel, depth], as they were rounded. Null for int4.
  void (*unpack)(const Word* block, int64_t depth, float* out) = nullptr;
  // A convolution of width 3 in fewer products than `multiply` would take, from weights whose rows
  // are [taps, channels]. It reads neither `weight` nor `bias` of its argument. Null for integers.
  void (*convolve)(const ConvForward&, const Word* blocks) = nullptr;
  int input_levels = 0;  // on either side of zero, if inputs are rounded under a scale
  int64_t max_depth = INT64_MAX;
  float max_weight = std::numeric_limits<float>::infinity();
  // From an encoded row of weights to an input of the same values. Only float16 has it, since only
  // its inputs are finer than what it stores.
  void (*upcast)(const Word* weights, int64_t depth, Word* out) = nullptr;
};

// Products of float matrices that change from call to call, as they do in training.
struct DenseGemm {
  int64_t per_word;  // how many numbers along the depth are packed into a word
  void (*matmul)(const Matrix& a, const Matrix& b, Target);
  // `packed` holds ceil_div(b.rows, per_word) * round_up(b.columns, kWidestPanel) words, for this
  // table's use alone.
  void (*pack)(const Matrix& b, Word* packed);
  void (*matmul_packed)(const Matrix& a, const Word* packed, int64_t columns, Target);
};

// This many 4-bit weights of a row share a scale.
constexpr int64_t kInt4Group = 128;

// Every instruction set computes the same integer sums.
struct QuantizedGemms {
  Gemm int8, int4, int16;
  Gemm split;  // int16, of whose weights most inputs need only the high bytes
};
namespace avx512vnni {
extern const QuantizedGemms kQuantized;
}
namespace avx512 {
extern const QuantizedGemms kQuantized;
}
namespace avxvnni {
extern const QuantizedGemms kQuantized;
}
namespace avx2 {
extern const QuantizedGemms kQuantized;
}
namespace armdot {
extern const QuantizedGemms kQuantized;
}
namespace portable {
extern const QuantizedGemms kQuantized;
}

}  // namespace cover_fast::cpu

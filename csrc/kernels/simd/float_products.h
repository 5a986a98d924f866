// `Gemm` whose sums are in float32, and whose weights are floats or halves.
//
// The bias is one more word of weights, which meet ones at the end of the input. In half precision
// that word holds the rounded bias and what the rounding left.
#pragma once

#include "conv_packed.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::floating {

template <class Weight>
constexpr int64_t kPerWord = sizeof(Word) / sizeof(Weight);

template <class Weight>
int64_t input_words(int64_t depth) {
  return depth + kPerWord<Weight>;
}

template <class Weight>
int64_t weight_words(int64_t depth) {
  return ceil_div(input_words<Weight>(depth), kPerWord<Weight>);
}

template <class Weight>
StoredPanels<Weight> panels_of(const Word* blocks, int64_t depth) {
  return {reinterpret_cast<const Weight*>(blocks), weight_words<Weight>(depth) * kPerWord<Weight>};
}

inline void encode_floats(const float* row, int64_t depth, float bias, Word* out) {
  std::copy_n(row, depth, out);
  out[depth] = bias;
}

template <class Weight>
void encode_input(const float* row, int64_t depth, Word* out) {
  std::copy_n(row, depth, out);
  std::fill_n(out + depth, kPerWord<Weight>, 1);
}

template <class Weight>
void unpack(const Word* block, int64_t depth, float* out) {
  const StoredPanels<Weight> panels = panels_of<Weight>(block, depth);
  for (int64_t j = 0; j < kWidestPanel; j += kLanes) {
    for (int64_t k = 0; k < depth; ++k) {
      const Vec weights = load(panels.at(k, j));
      for (int i = 0; i < kLanes; ++i) out[(j + i) * depth + k] = weights[i];
    }
  }
}

// Inputs stay in L2, while the weights pass once, and in order, for each band of rows.
template <class Weight>
void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks, int64_t columns,
              Target out) {
  constexpr int64_t kBandWords = 100 * 1024;
  const Matrix a = dense(inputs, rows, input_words<Weight>(depth));
  const int64_t most = std::clamp(kBandWords / a.columns, kBlockRows / 2, kBlockRows);
  const int64_t height = round_up(ceil_div(rows, ceil_div(rows, most)), kTileRows);
  const StoredPanels<Weight> b = panels_of<Weight>(blocks, depth);
  for (int64_t i = 0; i < rows; i += height) {
    multiply_in_order(a.block(i, 0, height, a.columns), b, columns, b.data, out.at(i, 0));
  }
}

template <class Weight>
void convolve(const ConvForward& conv, const Word* blocks) {
  const int64_t depth = conv.taps * conv.channels;
  const StoredPanels<Weight> weights = panels_of<Weight>(blocks, depth);
  const Scratch bias(round_up(conv.channels, kLanes));
  for (int64_t j = 0; j < conv.channels; j += kLanes) {
    Vec terms{};
    for (int64_t k = depth; k < input_words<Weight>(depth); ++k) terms += load(weights.at(k, j));
    store(bias.data() + j, terms);
  }
  ConvForward with_bias = conv;
  with_bias.bias = bias.data();
  winograd::forward_packed(with_bias, weights);
}

inline int64_t peak(int64_t rounds) {
  return repeat_in_registers<Vec, Vec>(rounds, [&](Vec sums, Vec x) { return sums + x * x; });
}

constexpr Gemm kFloat32 = {
    weight_words<float>, input_words<float>, encode_floats, encode_input<float>,
    pack_rows,           multiply<float>,    peak,          unpack<float>,
    convolve<float>};

#if defined(COVER_FAST_HALVES)
inline void encode_halves(const float* row, int64_t depth, float bias, Word* out) {
  out[weight_words<Half>(depth) - 1] = 0;
  Half* halves = reinterpret_cast<Half*>(out);
  for (int64_t k = 0; k < depth; ++k) halves[k] = to_half(row[k]);
  halves[depth] = to_half(bias);
  halves[depth + 1] = to_half(bias - to_float(halves[depth]));
}

inline void upcast_halves(const Word* weights, int64_t depth, Word* out) {
  const Half* halves = reinterpret_cast<const Half*>(weights);
  for_each_vector(depth, [&](int64_t k, auto lanes) {
    Half some[kLanes] = {};
    std::copy_n(halves + k, int(lanes), some);
    store(out + k, load(some), lanes);
  });
  std::fill_n(out + depth, kPerWord<Half>, 1);
}

// A word holds two weights of one column, so each row of words becomes two rows of halves.
inline void pack_halves(const Word* const* rows, int64_t count, int64_t words, Word* block) {
  pack_rows(rows, count, words, block);
  for (Word* row = block; row < block + kWidestPanel * words; row += kPanel) {
    uint16_t pairs[kPanel][2], parted[2][kPanel];
    std::memcpy(pairs, row, sizeof pairs);
    for (int j = 0; j < kPanel; ++j) {
      parted[0][j] = pairs[j][0];
      parted[1][j] = pairs[j][1];
    }
    std::memcpy(row, parted, sizeof parted);
  }
}

constexpr Gemm kFloat16 = {weight_words<Half>,
                           input_words<Half>,
                           encode_halves,
                           encode_input<Half>,
                           pack_halves,
                           multiply<Half>,
                           peak,
                           unpack<Half>,
                           convolve<Half>,
                           0,
                           INT64_MAX,
                           kLargestHalf,
                           upcast_halves};
#else
// Without an instruction that widens halves, weights are rounded alike but kept as floats.
inline void encode_rounded(const float* row, int64_t depth, float bias, Word* out) {
  for (int64_t k = 0; k < depth; ++k) out[k] = to_float(to_half(row[k]));
  out[depth] = bias;
}

constexpr Gemm kFloat16 = {weight_words<float>,
                           input_words<float>,
                           encode_rounded,
                           encode_input<float>,
                           pack_rows,
                           multiply<float>,
                           peak,
                           unpack<float>,
                           convolve<float>,
                           0,
                           INT64_MAX,
                           kLargestHalf,
                           encode_input<float>};
#endif

}  // namespace cover_fast::cpu::COVER_FAST_ISA::floating

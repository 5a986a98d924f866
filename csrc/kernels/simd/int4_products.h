// `Gemm` of 4-bit weights and int8 inputs. A row of weights is cut into groups, each rounded to
// -8..7 under a scale of its own and stored with 8 added. A group's sum is exact, in int32, and
// starts from minus 8 times the sum of its inputs.
//
// A word holds eight weights of one column: the first four in its bytes' low halves, and the next
// four in their high halves. They are unpacked in registers. The including file defines
// `NibbleDot`, which is a `Dot` whose offsets go unused, and `kNibbleRun`, how many words its
// `Sums` can take before `total` must turn them into int32.
#pragma once

#include "integer_tile.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int4 {

constexpr int kGroupWords = kInt4Group / 8, kZero = 8;
constexpr int kParts = NibbleDot::kParts, kGroupInputWords = kParts * kInt4Group / 4;

// A row of weights is each group's words followed by its scale, and then the bias. A row of inputs
// is its values padded to whole groups, then where each group's sum starts, and then the scale.
inline int64_t groups(int64_t depth) { return ceil_div(depth, kInt4Group); }
inline int64_t weight_words(int64_t depth) { return groups(depth) * (kGroupWords + 1) + 1; }
inline int64_t input_words(int64_t depth) { return groups(depth) * (kGroupInputWords + 1) + 1; }

// The weight of the largest magnitude becomes -8, whatever its sign, so that all 16 levels serve.
inline void encode_group(const float (&weights)[kInt4Group], Word* out) {
  Vec highest{}, lowest{};
  for (int k = 0; k < kInt4Group; k += kLanes) {
    highest = at_least(highest, load(weights + k));
    lowest = at_least(lowest, -load(weights + k));
  }
  const float high = max(highest), low = max(lowest);
  const float scale = (high > low ? -1 : 1) * std::max({high, low, 1e-30f}) / kZero;
  uint8_t levels[kInt4Group], bytes[kInt4Group / 2];
  for (int k = 0; k < kInt4Group; ++k) {
    levels[k] = std::min<uint8_t>(nearest(weights[k] * (1 / scale)) + kZero, 15);
  }
  for (int k = 0; k < kGroupWords; ++k) {
    for (int i = 0; i < 4; ++i) bytes[4 * k + i] = levels[8 * k + i] | levels[8 * k + 4 + i] << 4;
  }
  std::memcpy(out, bytes, sizeof(bytes));
  out[kGroupWords] = scale;
}

inline void encode_weights(const float* row, int64_t depth, float bias, Word* out) {
  for (int64_t first = 0; first < depth; first += kInt4Group, out += kGroupWords + 1) {
    float group[kInt4Group] = {};
    std::copy_n(row + first, std::min(kInt4Group, depth - first), group);
    encode_group(group, out);
  }
  *out = bias;
}

inline void encode_input(const float* row, int64_t depth, Word* out) {
  constexpr int64_t kWords = kInt4Group / 4;
  const int64_t count = groups(depth);
  Word* const starts = out + count * kGroupInputWords;
  Word* const bytes = starts - count * kWords;
  starts[count] = quantize(row, depth, count * kInt4Group, bytes).scale;
  for (int64_t g = 0; g < count; ++g) {
    const auto* group = reinterpret_cast<const int8_t*>(bytes + g * kWords);
    int32_t total = 0;
    for (int64_t k = 0; k < kInt4Group; ++k) total += group[k];
    store_bits(starts + g, -kZero * total);
  }
  NibbleDot::spread(bytes, count * kWords, out);
}

// Adds the products of the low or the high halves of a run of words.
template <int kHalf, int kRows, int kVectors>
[[gnu::always_inline]] inline void add_run(NibbleDot::Sums (&sums)[kRows][kVectors],
                                           const Word* inputs, int64_t stride, const Word* panel,
                                           int64_t across, Fetcher& fetch) {
  inputs += kHalf * kParts;
  COVER_FAST_PRAGMA(GCC unroll 4)
  for (int k = 0; k < kNibbleRun; ++k, inputs += 2 * kParts, panel += kPanel) {
    if (kHalf == 0) fetch.some<kRows, kVectors / kPanelVectors>(across);
    const auto nibbles = [&](Bits words) { return words >> 4 * kHalf & 0x0f0f0f0f; };
    integer::add_word<NibbleDot>(sums, inputs, stride, panel, across, nibbles);
  }
}

template <int kRows, int kPanels>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const Word* inputs, int64_t depth,
                                                   const Word* panel, Fetcher fetch, Target out,
                                                   int64_t columns) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const int64_t stride = input_words(depth), count = groups(depth);
  const int64_t across = kPanel * weight_words(depth);
  const Word* starts = inputs + count * kGroupInputWords;
  Vec results[kRows][kVectors] = {};
  for (int64_t g = 0; g < count; ++g, ++starts, panel += kPanel) {
    Ints exact[kRows][kVectors];
    for_each_sum<kRows, kVectors>(
        [&](int i, int j) { exact[i][j] = Ints{} + int32_t(bits_of(starts + i * stride)); });
    if (kRows > kFlatRows) asm("" ::"r"(exact), "r"(results));  // the registers are for `sums`
    COVER_FAST_PRAGMA(GCC unroll 1)
    for (int run = 0; run < kGroupWords / kNibbleRun; ++run) {
      NibbleDot::Sums sums[kRows][kVectors] = {};
      add_run<0>(sums, inputs, stride, panel, across, fetch);
      add_run<1>(sums, inputs, stride, panel, across, fetch);
      inputs += kNibbleRun * 2 * kParts;
      panel += kNibbleRun * kPanel;
      for_each_sum<kRows, kVectors>(
          [&](int i, int j) { exact[i][j] += NibbleDot::total(sums[i][j]); });
    }
    for_each_sum<kRows, kVectors>([&](int i, int j) {
      const Vec scales = load(vector_at(panel, across, j));
      results[i][j] += __builtin_convertvector(exact[i][j], Vec) * scales;
    });
  }

  // `starts` now stands at the inputs' scale, and `panel` at the bias.
  for_each_sum<kRows, kVectors>([&](int i, int j) {
    results[i][j] = results[i][j] * starts[i * stride] + load(vector_at(panel, across, j));
  });
  write_tile(results, out, columns);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  const int64_t stride = input_words(depth), words = weight_words(depth);
  const auto tile = [&](int64_t i, auto height, int64_t j, auto panels, Fetcher fetch) {
    multiply_tile<height(), panels()>(inputs + i * stride, depth, blocks + j * words, fetch,
                                      out.at(i, j), columns - j);
  };
  for_each_product_tile(rows, stride, blocks, words, columns, tile);
}

constexpr Gemm kGemm = {weight_words,
                        input_words,
                        encode_weights,
                        encode_input,
                        pack_rows,
                        multiply,
                        integer::peak<NibbleDot, 4>};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int4

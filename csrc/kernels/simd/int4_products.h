// `Products` of 4-bit weights and int8 inputs. A row of weights is cut into groups, each rounded to
// -8..7 under a scale of its own and stored with 8 added. A group's sum is exact, in int32, and
// starts from minus 8 times the sum of its inputs.
//
// A word holds eight weights of one column: the first four in its bytes' low halves, and the next
// four in their high halves. They are unpacked in registers. The including file defines
// `kNibbleRun`, how many words `Sums` can take, and `NibbleDot`, which is like int8's `Dot`:
//
//     kVectors
//     void add(Sums&, Bits nibbles, const int8_t* four)
//     Ints total(Sums)
#pragma once

#include "pack_rows.h"
#include "quantize.h"

namespace cover_fast::cpu::COVER_FAST_ISA::int4 {

constexpr int kVectors = NibbleDot::kVectors, kWidth = kVectors * kLanes;
constexpr int kGroupWords = kInt4Group / 8, kZero = 8;

// A row of weights is each group's words followed by its scale, and then the bias. A row of inputs
// is its values padded to whole groups, then where each group's sum starts, and then the scale.
inline int64_t groups(int64_t depth) { return ceil_div(depth, kInt4Group); }
inline int64_t weight_words(int64_t depth) { return groups(depth) * (kGroupWords + 1) + 1; }
inline int64_t input_words(int64_t depth) { return groups(depth) * (2 * kGroupWords + 1) + 1; }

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
  const int64_t count = groups(depth);
  Word* starts = out + count * 2 * kGroupWords;
  starts[count] = quantize(row, depth, count * kInt4Group, out);
  for (int64_t g = 0; g < count; ++g) {
    store_sum(out + g * 2 * kGroupWords, kInt4Group, starts + g, -kZero);
  }
}

// Adds the products of one word of each column.
template <int kHeight>
[[gnu::always_inline]] inline void add_word(NibbleDot::Sums (&sums)[kHeight][kVectors],
                                            const Word* inputs, int64_t stride, const Word* panel) {
  COVER_FAST_UNROLL
  for (int half = 0; half < 2; ++half) {
    Bits nibbles[kVectors];
    COVER_FAST_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      nibbles[j] = (Bits)load(panel + j * kLanes) >> 4 * half & 0x0f0f0f0f;
    }
    COVER_FAST_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      const auto* four = reinterpret_cast<const int8_t*>(inputs + i * stride + half);
      COVER_FAST_UNROLL
      for (int j = 0; j < kVectors; ++j) NibbleDot::add(sums[i][j], nibbles[j], four);
    }
    asm("" ::: "memory");  // reading the words again is cheaper than spilling a sum to keep them
  }
}

// Calls body(i, j) for each vector of a tile.
template <int kHeight, class Body>
[[gnu::always_inline]] inline void for_each_sum(const Body& body) {
  COVER_FAST_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    COVER_FAST_UNROLL
    for (int j = 0; j < kVectors; ++j) body(i, j);
  }
}

template <int kHeight>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const Word* inputs, int64_t depth,
                                                   const Word* panel, Fetcher<kWidth> fetch,
                                                   Target out, int64_t columns) {
  const int64_t stride = input_words(depth), count = groups(depth);
  const Word* starts = inputs + count * 2 * kGroupWords;
  Vec results[kHeight][kVectors] = {};
  for (int64_t g = 0; g < count; ++g, ++starts, panel += kWidth) {
    Ints exact[kHeight][kVectors];
    for_each_sum<kHeight>(
        [&](int i, int j) { exact[i][j] = Ints{} + int32_t(bits_of(starts + i * stride)); });
    COVER_FAST_PRAGMA(GCC unroll 1)
    for (int run = 0; run < kGroupWords / kNibbleRun; ++run) {
      NibbleDot::Sums sums[kHeight][kVectors] = {};
      COVER_FAST_PRAGMA(GCC unroll 1)
      for (int k = 0; k < kNibbleRun; ++k, inputs += 2, panel += kWidth) {
        fetch();
        add_word(sums, inputs, stride, panel);
      }
      for_each_sum<kHeight>([&](int i, int j) { exact[i][j] += NibbleDot::total(sums[i][j]); });
    }
    for_each_sum<kHeight>([&](int i, int j) {
      results[i][j] += __builtin_convertvector(exact[i][j], Vec) * load(panel + j * kLanes);
    });
  }

  // `starts` now stands at the inputs' scale, and `panel` at the bias.
  for_each_sum<kHeight>([&](int i, int j) {
    results[i][j] = results[i][j] * starts[i * stride] + load(panel + j * kLanes);
  });
  write_tile(results, out, columns);
}

inline void multiply(const Word* inputs, int64_t rows, int64_t depth, const Word* blocks,
                     int64_t columns, Target out) {
  const int64_t stride = input_words(depth);
  const auto tile = [&](int64_t i, auto height, int64_t j, const Word* panel, auto fetch) {
    multiply_tile<decltype(height)::value>(inputs + i * stride, depth, panel, fetch, out.at(i, j),
                                           columns - j);
  };
  for_each_product_tile<kWidth>(rows, stride, blocks, weight_words(depth), columns, tile);
}

constexpr Products kProducts = {weight_words, input_words,       encode_weights,
                                encode_input, pack_rows<kWidth>, multiply};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::int4

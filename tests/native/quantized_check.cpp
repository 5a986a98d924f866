// Holds the quantised products of the instruction set ISA to sums in int64. Exits with 0 if all
// agree.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "kernels/products.h"

using namespace cover_fast::cpu;

// Every group reaches `low`, so that its scale is 1 and its values are kept exactly. In extreme
// rows nearly all values lie at the same end of the range.
static std::vector<float> random_rows(int64_t rows, int64_t depth, bool extreme, int low,
                                      int high) {
  static std::mt19937 chance;
  std::vector<float> values(rows * depth);
  for (int64_t i = 0; i < rows * depth; ++i) {
    const int end = (chance() % 64 != 0) == i / depth % 2 ? low : high;
    const int any = low + chance() % (high - low + 1);
    values[i] = i % depth % kInt4Group == 0 ? low : extreme ? end : any;
  }
  return values;
}

// The bias of a column is its number.
static std::vector<float> product(const Gemm& gemm, const std::vector<float>& x,
                                  const std::vector<float>& w, int64_t depth) {
  const int64_t rows = x.size() / depth, columns = w.size() / depth;
  const int64_t words = gemm.weight_words(depth), stride = gemm.input_words(depth);

  std::vector<Word> inputs(rows * stride), encoded(columns * words);
  std::vector<Word> packed(round_up(columns, kWidestPanel) * words);
  std::vector<const Word*> pointers;
  for (int64_t i = 0; i < rows; ++i) gemm.encode_input(&x[i * depth], depth, &inputs[i * stride]);
  for (int64_t j = 0; j < columns; ++j) {
    gemm.encode_weights(&w[j * depth], depth, j, &encoded[j * words]);
    pointers.push_back(&encoded[j * words]);
  }
  for (int64_t j = 0; j < columns; j += kWidestPanel) {
    gemm.pack(&pointers[j], std::min(kWidestPanel, columns - j), words, &packed[j * words]);
  }
  std::vector<float> out(rows * columns);
  gemm.multiply(inputs.data(), rows, depth, packed.data(), columns, {out.data(), columns});
  return out;
}

static int64_t exact_sum(const std::vector<float>& x, int64_t i, const std::vector<float>& w,
                         int64_t j, int64_t depth) {
  int64_t sum = 0;
  for (int64_t k = 0; k < depth; ++k) sum += int(x[i * depth + k]) * int(w[j * depth + k]);
  return sum;
}

static int64_t mistakes(int64_t rows, int64_t depth, int64_t columns, bool extreme, bool int4) {
  const auto x = random_rows(rows, depth, extreme, -127, 127);
  const auto w = random_rows(columns, depth, extreme, int4 ? -8 : -127, int4 ? 7 : 127);
  const auto out = product(int4 ? ISA::kQuantized.int4 : ISA::kQuantized.int8, x, w, depth);
  int64_t wrong = 0;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      wrong += out[i * columns + j] != float(exact_sum(x, i, w, j, depth)) + j;
    }
  }
  return wrong;
}

// Each input is also a row of weights, so the sums reach the most that the scales allow.
static int64_t int16_mistakes(int64_t rows, int64_t depth, bool extreme) {
  const auto x = random_rows(rows, depth, extreme, -127, 127);
  const auto out = product(ISA::kQuantized.int16, x, x, depth);
  int64_t wrong = 0;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < rows; ++j) {
      const double error = out[i * rows + j] - j - exact_sum(x, i, x, j, depth);
      wrong += !(std::abs(error) < 1e-3 * 127 * 127 * depth);
    }
  }
  return wrong;
}

int main() {
  int64_t wrong = int16_mistakes(7, 4096, true);
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 70}) {
    for (const int64_t depth : {1, 7, 257}) wrong += int16_mistakes(rows, depth, false);
  }
  for (const bool int4 : {false, true}) {
    wrong += mistakes(7, 4096, 70, true, int4);
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 8, 13}) {
      for (const int64_t depth : {1, 7, 33, 257}) {
        for (const int64_t columns : {11, 25, 40, 150}) {
          wrong += mistakes(rows, depth, columns, columns == 40, int4);
        }
      }
    }
  }
  std::printf("%ld wrong\n", long(wrong));
  return wrong != 0;
}

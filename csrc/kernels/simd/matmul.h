// Matrix products. The right operand is packed into panels a few vectors wide, and a tile of six
// rows by one panel is summed in registers.
//
// torch's BLAS would do for one large product, but it packs its operands anew in every call, which
// is most of a recurrent step; it cannot take weights that Winograd's transform has just laid out;
// and MKL leaves AVX-512 unused on AMD processors. Here, too, each sum is taken in one order
// whatever the threads and the other rows.
#pragma once

#include "half.h"
#include "tile.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// A block of the left operand and one of a panel share L2.
constexpr int64_t kBlockRows = 96, kBlockDepth = 512;

// A [rows, columns] matrix as [panels, rows, kWidth], with zeros after the last column.
template <int kWidth>
struct PanelsOf {
  float* data;
  int64_t rows, columns;

  float* at(int64_t row, int64_t column) const {
    return data + (column / kWidth * rows + row) * kWidth + column % kWidth;
  }

  // `first` starts a panel.
  PanelsOf slice(int64_t first, int64_t count) const { return {at(0, first), rows, count}; }

  void clear_last_panel() const {
    if (columns % kWidth) std::fill_n(at(0, columns / kWidth * kWidth), rows * kWidth, 0);
  }
};

using Panels = PanelsOf<kPanel>;

// Panels that were packed earlier, of floats or of halves.
template <class Weight>
struct StoredPanels {
  const Weight* data;
  int64_t rows;

  const Weight* at(int64_t row, int64_t column) const {
    return data + (column / kPanel * rows + row) * kPanel + column % kPanel;
  }
};

// Up to kLanes rows and columns of `from`, transposed: out[j] is column j.
template <class Lanes>
[[gnu::always_inline]] inline void load_transposed(const float* from, int64_t stride, int64_t rows,
                                                   Lanes columns, Vec (&out)[kLanes]) {
  COVER_FAST_UNROLL
  for (int i = 0; i < kLanes; ++i) out[i] = i < rows ? load(from + i * stride, columns) : Vec{};
  transpose(out);
}

template <int kWidth>
void pack(const Matrix& b, PanelsOf<kWidth> out) {
  out.clear_last_panel();
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < b.rows; ++k) {
      for_each_vector(b.columns, [&](int64_t j, auto lanes) {
        store(out.at(k, j), load(b.data + k * b.row_stride + j, lanes));
      });
    }
    return;
  }
  for (int64_t j = 0; j < b.columns; j += kLanes) {
    const float* from = b.data + j * b.column_stride;
    for_each_vector(b.rows, [&](int64_t k, auto lanes) {
      Vec rows[kLanes];
      load_transposed(from + k, b.column_stride, b.columns - j, lanes, rows);
      const int count = lanes;
      COVER_FAST_UNROLL
      for (int i = 0; i < count; ++i) store(out.at(k + i, j), rows[i]);
    });
  }
}

#if !defined(COVER_FAST_OWN_PRODUCT)
inline Vec add_product(Vec sums, float left, Vec right) { return sums + splat(left) * right; }
#endif

// The right operand of a tile: kPanels panels that lie `across` apart, and what to fetch meanwhile.
template <class Weight>
struct Right {
  const Weight* panel;
  const void* upcoming;
  int64_t across = 0;
};

// Fetches kLines cache lines of `upcoming` for each row of a panel, and with kFetchLeft also the
// rows that lie below `a`.
template <class Weight, int kRows, int kPanels, int kLines, bool kFetchLeft = false>
[[gnu::noinline]] void multiply_tile(const Matrix& a, Right<Weight> b, Target out,
                                     int64_t columns) {
  constexpr int kVectors = kPanels * kPanelVectors;
  Vec sums[kRows][kVectors] = {};
  const float* left = a.data;
  const Weight* panel = b.panel;
  const char* upcoming = static_cast<const char*>(b.upcoming);
  const int64_t down = a.row_stride, along = a.column_stride;
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kVectors * kLanes; j += kLine) __builtin_prefetch(out.at(i, j).data, 1);
  }
  for (int64_t k = a.columns; k > 0; --k, left += along, panel += kPanel) {
    if (kFetchLeft) __builtin_prefetch(left + (kRows + (k & 7)) * down, 0, 2);
    COVER_FAST_UNROLL
    for (int i = 0; i < kPanels * kLines; ++i) {
      const int64_t offset = i / kLines * b.across * sizeof(Weight) + i % kLines * kLineBytes;
      __builtin_prefetch(upcoming + offset, 0, kFetchLevel<kRows>);
    }
    upcoming += kPanels > 1 ? kPanel * sizeof(Weight) : kLines * kLineBytes;
    Vec right[kVectors];
    COVER_FAST_UNROLL
    for (int j = 0; j < kVectors; ++j) right[j] = load(vector_at(panel, b.across, j));
    for_each_sum<kRows, kVectors>(
        [&](int i, int j) { sums[i][j] = add_product(sums[i][j], left[i * down], right[j]); });
  }
  write_tile(sums, out, columns);
}

template <class Weight>
constexpr int kLinesOfRow = ceil_div(kPanel * sizeof(Weight), kLineBytes);

// `a` by one panel, while the `next` one is fetched. A `cold` left operand is in no near cache yet.
template <class Weight>
void multiply_panel(const Matrix& a, const Weight* panel, const Weight* next, Target out,
                    int64_t columns, bool cold = false) {
  constexpr int kLines = kLinesOfRow<Weight>;
  for_each_row_tile(0, a.rows, [&](int64_t i, auto size) {
    constexpr int kRows = size();
    const Matrix rows = a.block(i, 0, kRows, a.columns);
    if (a.rows < kTileRows * kLines && i == 0) {
      multiply_tile<Weight, kRows, 1, kLines>(rows, {panel, page_after(panel)}, out, columns);
    } else {
      // The first tiles each fetch a part of the next panel.
      const int64_t part = ceil_div(i, kTileRows) % kLines * a.columns * kLineBytes;
      const auto tile = cold ? multiply_tile<Weight, kRows, 1, 1, kRows == kTileRows>
                             : multiply_tile<Weight, kRows, 1, 1>;
      tile(rows, {panel, reinterpret_cast<const char*>(next) + part}, out.at(i, 0), columns);
    }
  });
}

// `a`, of up to kFlatRows rows, by `b` from row `first` on. Its sums are cut every `depth` terms.
template <class Weight>
void multiply_flat(const Matrix& a, StoredPanels<Weight> b, int64_t first, int64_t depth,
                   int64_t columns, Target out) {
  for_each_flat_tile(a.rows, columns, [&](auto height, int64_t j, auto panels) {
    Target sums = out.at(0, j);
    for (int64_t k = 0; k < a.columns; k += depth, sums.accumulate = true) {
      const Weight* panel = b.at(first + k, j);
      const Right<Weight> right{panel, page_after(panel, panels), b.rows * kPanel};
      multiply_tile<Weight, height(), panels(), kLinesOfRow<Weight>>(a.block(0, k, a.rows, depth),
                                                                     right, sums, columns - j);
    }
  });
}

#if defined(COVER_FAST_HALVES)
// Where many rows meet a panel of halves, it is widened once, and not by every tile.
inline void multiply_panel(const Matrix& a, const Half* panel, const Half* next, Target out,
                           int64_t columns) {
  if (a.rows < 4 * kTileRows) return multiply_panel<Half>(a, panel, next, out, columns);
  const Scratch widened((kBlockDepth + kLine) * kPanel);
  for (int64_t i = 0; i < a.columns * kPanel; i += kLanes)
    store(widened.data() + i, load(panel + i));
  multiply_panel(a, widened.data(), reinterpret_cast<const float*>(next), out, columns);
}
#endif

// `a` by the first `columns` of `b`, which is read in the order in which it lies. What the caller
// will read next starts at `then`.
template <class Weight>
void multiply_in_order(const Matrix& a, StoredPanels<Weight> b, int64_t columns, const Weight* then,
                       Target out) {
  const int64_t depth = ceil_div(a.columns, ceil_div(a.columns, kBlockDepth + kLine));
  if (a.rows <= kFlatRows) return multiply_flat(a, b, 0, depth, columns, out);
  for (int64_t j = 0; j < columns; j += kPanel) {
    Target sums = out.at(0, j);
    for (int64_t k = 0; k < a.columns; k += depth, sums.accumulate = true) {
      const Matrix left = a.block(0, k, a.rows, depth);
      const Weight* panel = b.at(k, j);
      const bool last = j + kPanel >= columns && k + depth >= a.columns;
      multiply_panel(left, panel, last ? then : panel + left.columns * kPanel, sums, columns - j);
    }
  }
}

// One block of `a` by the rows of `b` from `k` on.
inline void multiply_block(const Matrix& a, Panels b, int64_t k, Target out, bool cold = false) {
  if (a.rows <= kFlatRows) {
    return multiply_flat<float>(a, {b.data, b.rows}, k, a.columns, b.columns, out);
  }
  for (int64_t j = 0; j < b.columns; j += kPanel) {
    const float* next = b.at(k, j + kPanel < b.columns ? j + kPanel : 0);
    multiply_panel(a, b.at(k, j), next, out.at(0, j), b.columns - j, cold && j == 0);
  }
}

// How operands become the words that a tile multiplies. Here each is one word, as it is.
struct Floats {
  static constexpr int64_t kPerWord = 1;

  static bool reads_in_place(const Matrix& a) { return a.column_stride == 1; }

  // Copies a block of a left operand that is not read in place.
  static Matrix gather(const Matrix& a, Word* space) {
    for (int64_t c = 0; c < a.columns; ++c) {
      for_each_vector(a.rows, [&](int64_t r, auto lanes) {
        const float* from = a.data + c * a.column_stride + r;
        __builtin_prefetch(from + 8 * a.column_stride);
        store(space + c * kBlockRows + r, load(from, lanes));
      });
    }
    return {space, a.rows, a.columns, 1, kBlockRows};
  }

  static void pack(const Matrix& b, Panels out) { COVER_FAST_ISA::pack(b, out); }

  static constexpr auto multiply = multiply_block;
};

// On the caller's thread.
template <class Operands = Floats>
void multiply(const Matrix& a, Panels b, Target out) {
  constexpr int64_t kDepth = kBlockDepth * Operands::kPerWord;
  for (int64_t i = 0; i < a.rows && a.columns == 0 && !out.accumulate; ++i) {
    std::fill_n(out.at(i, 0).data, b.columns, 0);
  }
  const bool in_place = Operands::reads_in_place(a);
  const Scratch gathered(in_place ? 0 : kBlockRows * kBlockDepth);
  for (int64_t k = 0; k < a.columns; k += kDepth, out.accumulate = true) {
    for (int64_t i = 0; i < a.rows; i += kBlockRows) {
      const Matrix block = a.block(i, k, kBlockRows, kDepth);
      const Matrix words = in_place ? block : Operands::gather(block, gathered.data());
      Operands::multiply(words, b, k / Operands::kPerWord, out.at(i, 0), in_place);
    }
  }
}

// Calls body(first column, count) once on each thread, on whole panels.
template <class Body>
void share_columns(int64_t columns, int64_t cost_of_a_column, const Body& body) {
  parallel_for(ceil_div(columns, kPanel), cost_of_a_column * kPanel, [&](int64_t i, int64_t end) {
    body(i * kPanel, std::min(end * kPanel, columns) - i * kPanel);
  });
}

template <class Operands = Floats>
void pack_matrix(const Matrix& b, Word* packed) {
  const Panels panels{packed, ceil_div(b.rows, Operands::kPerWord), b.columns};
  share_columns(b.columns, b.rows, [&](int64_t first, int64_t count) {
    Operands::pack(b.block(0, first, b.rows, count), panels.slice(first, count));
  });
}

template <class Operands>
void matmul_packed(const Matrix& a, const Word* packed, int64_t columns, Target out) {
  const Panels b{const_cast<Word*>(packed), ceil_div(a.columns, Operands::kPerWord), columns};
  share_columns(columns, a.rows * a.columns / 8, [&](int64_t first, int64_t count) {
    multiply<Operands>(a, b.slice(first, count), out.at(0, first));
  });
}

// On the caller's thread. It packs `b` a block at a time, just before its use.
template <class Operands>
void pack_and_multiply(const Matrix& a, const Matrix& b, Target out) {
  constexpr int64_t kDepth = kBlockDepth * Operands::kPerWord;
  const int64_t widest = a.rows <= kBlockRows ? kWidestPanel : 8 * kWidestPanel;
  const int64_t width = std::min(widest, round_up(b.columns, kPanel));
  const Scratch space(std::min(kBlockDepth, b.rows) * width);
  for (int64_t j = 0; j < b.columns; j += width) {
    Target part = out.at(0, j);
    for (int64_t k = 0; k == 0 || k < b.rows; k += kDepth, part.accumulate = true) {
      const Matrix block = b.block(k, j, kDepth, width);
      const Panels panels{space.data(), ceil_div(block.rows, Operands::kPerWord), block.columns};
      Operands::pack(block, panels);
      multiply<Operands>(a.block(0, k, a.rows, kDepth), panels, part);
    }
  }
}

// Every thread reads one operand whole, so they divide the larger.
template <class Operands = Floats>
void matmul(const Matrix& a, const Matrix& b, Target out) {
  if (a.rows <= b.columns) {
    share_columns(b.columns, a.rows * a.columns / 8, [&](int64_t first, int64_t count) {
      pack_and_multiply<Operands>(a, b.block(0, first, b.rows, count), out.at(0, first));
    });
    return;
  }
  const int64_t cost = kTileRows * a.columns * round_up(b.columns, kPanel) / 8;
  parallel_for(ceil_div(a.rows, kTileRows), cost, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kTileRows;
    const Matrix rows = a.block(first, 0, (end - begin) * kTileRows, a.columns);
    pack_and_multiply<Operands>(rows, b, out.at(first, 0));
  });
}

template <class Operands>
constexpr DenseGemm dense_gemm() {
  return {Operands::kPerWord, matmul<Operands>, pack_matrix<Operands>, matmul_packed<Operands>};
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

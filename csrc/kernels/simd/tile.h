// The tiles of sums that a product keeps in registers: their shapes, and their way out.
//
// Weights lie in panels that are a few vectors wide. A tile is up to six rows by one panel, which
// takes three quarters of the registers.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

constexpr int kTileRows = 6, kPanelVectors = kRegisters / 8, kPanel = kPanelVectors * kLanes;
static_assert(kWidestPanel % kPanel == 0);

// A multiplication takes about four cycles, and two can start in each, so it takes eight sums to
// keep the multipliers busy. A product of up to kFlatRows rows finds them in several panels.
constexpr int kBusySums = 8, kFlatRows = 2;

// Calls body(height, column, panels) for the tiles of up to kFlatRows rows. Both sizes are
// compile-time constants.
template <class Body>
inline void for_each_flat_tile(int64_t rows, int64_t columns, const Body& body) {
  for_each_tile<kFlatRows>(rows, [&](int64_t, auto height) {
    constexpr int kMost =
        std::min(ceil_div(kBusySums, height() * kPanelVectors), kWidestPanel / kPanel);
    for_each_tile<kMost>(ceil_div(columns, kPanel),
                         [&](int64_t panel, auto panels) { body(height, panel * kPanel, panels); });
  });
}

// Calls body(row, height) for the tiles of one panel. No tile is flat unless all rows are: eight
// rows make two tiles of four.
template <class Body>
inline void for_each_row_tile(int64_t first, int64_t last, const Body& body) {
  const int64_t rest = (last - first) % kTileRows;
  const bool evens_out = last - first > kTileRows && rest > 0 && rest <= kFlatRows;
  const int64_t tail = evens_out ? last - kTileRows - rest : last;
  for_each_tile<kTileRows>(tail, body, first);
  for_each_tile<kTileRows - kFlatRows>(last, body, tail);
}

// Calls body(i, j) for each vector of a tile.
template <int kRows, int kVectors, class Body>
[[gnu::always_inline, gnu::flatten]] inline void for_each_sum(const Body& body) {
  COVER_FAST_UNROLL
  for (int i = 0; i < kRows; ++i) {
    COVER_FAST_UNROLL
    for (int j = 0; j < kVectors; ++j) body(i, j);
  }
}

// Where the wait is for memory, the fetches of all a tile's panels stay a page ahead of its reads.
inline const void* page_after(const void* weights, int panels = 1) {
  return static_cast<const char*>(weights) + 4096 / panels;
}

// A flat tile reads a weight only once and soon, so it fetches into L1. Others fetch into L2.
template <int kRows>
constexpr int kFetchLevel = kRows <= kFlatRows ? 3 : 2;

// The j-th vector of a row of panels that lie `across` apart.
template <class Weight>
inline const Weight* vector_at(const Weight* row, int64_t across, int j) {
  return row + j / kPanelVectors * across + j % kPanelVectors * kLanes;
}

// Takes sum = add(sum, operand) on a full tile, over and over, and reads no memory. It returns how
// many lanes it has added to.
template <class Sums, class Operand, class Add>
int64_t repeat_in_registers(int64_t rounds, const Add& add) {
  Sums sums[kTileRows][kPanelVectors] = {};
  Operand operand{};
  for (int64_t round = 0; round < rounds; ++round) {
    for_each_sum<kTileRows, kPanelVectors>([&](int i, int j) {
      operand = in_register(operand);
      sums[i][j] = in_register(add(sums[i][j], operand));
    });
  }
  return rounds * kTileRows * kPanel;
}

// Only the first `columns` are written.
template <int kRows, int kVectors>
[[gnu::always_inline]] inline void write_tile(const Vec (&sums)[kRows][kVectors], Target out,
                                              int64_t columns) {
  const auto write = [&](int j, auto lanes) __attribute__((always_inline)) {
    COVER_FAST_UNROLL
    for (int i = 0; i < kRows; ++i) {
      float* to = out.data + i * out.stride + j * kLanes;
      store(to, out.accumulate ? load(to, lanes) + sums[i][j] : sums[i][j], lanes);
    }
  };
  COVER_FAST_UNROLL
  for (int j = 0; j < kVectors; ++j, columns -= kLanes) {
    if (columns >= kLanes) {
      write(j, Whole{});
    } else if (columns > 0) {
      write(j, int(columns));
    }
  }
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA

// Products in bfloat16 on Intel's matrix unit. Its eight registers are tiles of 16 by 16 words, and
// one instruction adds the product of two tiles to a third.
//
// Tiles 0 to 3 hold the sums of 32 rows by 32 columns, 4 and 5 the left operand, and 6 and 7 the
// right one. matmul.h's panels are laid out as the unit reads them.
#include "kernels/target.h"

#if defined(COVER_FAST_AMX)
#define COVER_FAST_ISA amx
#define COVER_FAST_LANES 16
COVER_FAST_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx512bf16,avx2,fma,amx-tile,amx-bf16")
#include "kernels/simd/bfloat16_pairs.h"

namespace cover_fast::cpu::amx {
namespace {

constexpr int64_t kSide = 16, kTileWords = kSide * kSide, kSquare = 2 * kSide;
static_assert(kBlockRows % kSquare == 0 && kBlockDepth % kSide == 0 && kPanel % kSquare == 0);

struct alignas(64) TileShapes {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileShapes kShapes;

// GCC does not know that a tile's load reads memory, and would move or drop the stores before it.
inline void finish_stores() { asm volatile("" ::: "memory"); }

// The words of 32 columns of a right operand. Those after its last whole tile are a padded copy.
struct Columns {
  const Word* whole;
  int64_t whole_tiles;
  const Word* rest;  // or null
};

// The lower 16 rows are left out unless kTall. `left` is as `Tiles::gather` lays it out.
template <bool kTall>
void multiply_square(const Word* left, int64_t down, const Columns& right, Target out) {
  const int64_t out_bytes = out.stride * sizeof(float);
  float* lower = kTall ? out.at(kSide, 0).data : nullptr;
  if (out.accumulate) {
    _tile_loadd(0, out.data, out_bytes);
    _tile_loadd(1, out.data + kSide, out_bytes);
    if (kTall) _tile_loadd(2, lower, out_bytes);
    if (kTall) _tile_loadd(3, lower + kSide, out_bytes);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  const int64_t tiles = right.whole_tiles + (right.rest != nullptr);
  for (int64_t k = 0; k < tiles; ++k, left += kTileWords) {
    const Word* panel = k < right.whole_tiles ? right.whole + k * kSide * kPanel : right.rest;
    _tile_stream_loadd(4, left, kSide * sizeof(Word));
    _tile_loadd(6, panel, kPanel * sizeof(Word));
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, panel + kSide, kPanel * sizeof(Word));
    _tile_dpbf16ps(1, 4, 7);
    if (!kTall) continue;
    _tile_stream_loadd(5, left + down, kSide * sizeof(Word));
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  _tile_stored(0, out.data, out_bytes);
  _tile_stored(1, out.data + kSide, out_bytes);
  if (kTall) _tile_stored(2, lower, out_bytes);
  if (kTall) _tile_stored(3, lower + kSide, out_bytes);
  finish_stores();
}

// A square that reaches past the result's edge is summed in a copy.
void multiply_edge(const Word* left, int64_t down, const Columns& right, Target out, int64_t rows,
                   int64_t columns) {
  alignas(64) float sums[kSquare * kSquare] = {};
  for (int64_t i = 0; i < rows && out.accumulate; ++i) {
    for_each_vector(columns, [&](int64_t j, auto lanes) {
      store(sums + i * kSquare + j, load(out.at(i, j).data, lanes));
    });
  }
  finish_stores();
  const auto square = rows > kSide ? multiply_square<true> : multiply_square<false>;
  square(left, down, right, {sums, kSquare, true});
  for (int64_t i = 0; i < rows; ++i) {
    for_each_vector(columns, [&](int64_t j, auto lanes) {
      store(out.at(i, j).data, load(sums + i * kSquare + j), lanes);
    });
  }
}

// A tile's store would wait for each of its rows to come from memory.
[[gnu::always_inline]] inline void prefetch_square(Target out, int64_t rows) {
  for (int64_t i = 0; i < rows; ++i) {
    __builtin_prefetch(out.at(i, 0).data, 1, 2);
    __builtin_prefetch(out.at(i, kSide).data, 1, 2);
  }
}

struct Tiles : Pairs {
  // Tile after tile along the depth, with zeros past the edges. The result's strides mean nothing.
  static Matrix gather(const Matrix& a, Word* space) {
    const int64_t words = ceil_div(a.columns, kPerWord), depth = round_up(words, kSide);
    for (int64_t k = 0; k < depth; k += kSide) {
      for (int64_t i = 0; i < a.rows; i += kSide) {
        Vec tile[kSide];
        read_tile(a.block(i, kPerWord * k, kSide, kPerWord * kSide), tile);
        for (int r = 0; r < kSide; ++r) store(space + i * depth + (k + r) * kSide, tile[r]);
      }
    }
    return {space, a.rows, words, 0, 0};
  }

  static void read_tile(const Matrix& a, Vec (&tile)[kSide]) {
    if (a.column_stride == 1) {
      for (int r = 0; r < kSide; ++r) {
        tile[r] = r < a.rows ? paired_along(a.data + r * a.row_stride, a.columns) : Vec{};
      }
      return;
    }
    for (int k = 0; k < kSide; ++k) {
      tile[k] = 2 * k < a.columns ? paired_down(a.transposed(), 2 * k, 0, int(a.rows)) : Vec{};
    }
    transpose(tile);
  }

  static void multiply(const Matrix& a, Panels b, int64_t first, Target out, bool) {
    const int64_t depth = round_up(a.columns, kSide), whole = a.columns / kSide * kSide;
    alignas(64) Word rest[kSide * kPanel];
    _tile_loadconfig(&kShapes);
    for (int64_t j = 0; j < b.columns; j += kSquare) {
      if (whole < depth && j % kPanel == 0) {
        Word* end = std::copy_n(b.at(first + whole, j), (a.columns - whole) * kPanel, rest);
        std::fill(end, std::end(rest), 0);
      }
      finish_stores();
      const Columns right{b.at(first, j), whole / kSide,
                          whole < depth ? rest + j % kPanel : nullptr};
      for (int64_t i = 0; i < a.rows; i += kSquare) {
        const Word* left = a.data + i * depth;
        const int64_t rows = std::min(kSquare, a.rows - i);
        const int64_t columns = std::min(kSquare, b.columns - j);
        if (j + kSquare < b.columns) prefetch_square(out.at(i, j + kSquare), rows);
        if (rows == kSquare && columns == kSquare) {
          multiply_square<true>(left, kSide * depth, right, out.at(i, j));
        } else {
          multiply_edge(left, kSide * depth, right, out.at(i, j), rows, columns);
        }
      }
    }
    _tile_release();
  }
};

}  // namespace

const DenseGemm kGemm = dense_gemm<Tiles>();

}  // namespace cover_fast::cpu::amx
COVER_FAST_END_TARGET
#endif

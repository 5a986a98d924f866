// The passes on either side of a convolution's matrix product, which cuBLAS or cuDNN takes.
//
// A position's window is written as a row of [channels, taps], the order in which nn.Conv1d keeps
// its weights, so they are never transposed. Bias, activation, residual and mask are one pass over
// the product. Each thread has a pack of one position's channels.
#include "cuda/common.cuh"

namespace cover_fast::cuda {
namespace {

constexpr int kPack = 4;

// A row of [batch * steps, channels], and where it stands in its sentence.
struct Position {
  unsigned step, reach;  // `reach` is its sentence's length, or 0 if this is padding

  // There is a block for every row, so rows have 31 bits.
  __device__ Position(const ConvShape& conv, unsigned row) {
    const unsigned steps = conv.steps;
    const int64_t length = conv.lengths ? conv.lengths[row / steps] : conv.steps;
    step = row % steps;
    reach = step >= length ? 0 : length < steps ? length : steps;
  }

  __device__ bool real() const { return reach > 0; }
  // A step before the first wraps around, and is past every length.
  __device__ bool reaches(int shift) const { return step + shift < reach; }
};

// Here a thread has a pack of the window, whose neighbours come from different rows of `x`.
template <class P, class T = typename P::Element>
__global__ void gather(ConvShape conv, const T* x, P* windows) {
  const int64_t packs = conv.channels * conv.taps / P::kSize;
  const Cell cell = cell_in_grid(packs);
  if (cell.column >= packs) return;
  const Position position(conv, cell.row);
  const unsigned first = cell.column * P::kSize, taps = conv.taps;
  const int channels = conv.channels, left_padding = conv.left_padding;
  const T* row = x + cell.row * channels;
  unsigned channel = first / taps, tap = first % taps;

  T elements[P::kSize];
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const int shift = tap - left_padding, offset = shift * channels + channel;
    elements[i] = position.reaches(shift) ? row[offset] : T(0.f);
    if (++tap == taps) tap = 0, ++channel;
  }
  P window = {};
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) window.set(i, elements[i]);
  windows[cell.row * packs + cell.column] = window;
}

struct Activated {
  float value, slope;
};

__device__ inline Activated activate(Activation activation, float z) {
  if (activation == Activation::kRelu) return z <= 0 ? Activated{0, 0} : Activated{z, 1};
  if (activation == Activation::kTanh) {
    const float y = tanhf(z);
    return {y, 1 - y * y};
  }
  const float y = sigmoid(z);
  return {y, y * (1 - y)};
}

template <class P, class T = typename P::Element>
__global__ void finish(ConvShape conv, Activation activation, const P* x,
                       const typename P::Floats* sums, const P* bias, P* y, P* slopes) {
  const int64_t packs = conv.channels / P::kSize;
  const Cell cell = cell_in_grid(packs);
  if (cell.column >= packs) return;
  const int64_t at = cell.row * packs + cell.column;

  P result = {}, slope = {};
  if (Position(conv, cell.row).real()) {
    const typename P::Floats sum = sums[at];
    const P residual = x[at], offset = bias[cell.column];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const Activated activated = activate(activation, sum[i] + offset[i]);
      result.set(i, T(residual[i] + activated.value));
      slope.set(i, T(activated.slope));
    }
  }
  y[at] = result;
  if (slopes) slopes[at] = slope;
}

// Here a thread has kRowsToShare positions. It adds up their gradients before they are rounded.
template <class P, class T = typename P::Element>
__global__ void unfinish(ConvShape conv, const P* grad_y, const P* slopes, P* grad_sums,
                         typename P::Floats* bias_shares) {
  const int64_t packs = conv.channels / P::kSize;
  const Cell cell = cell_in_grid(packs);
  if (cell.column >= packs) return;

  const int64_t first = cell.row * kRowsToShare, rows = conv.batch * conv.steps;
  P grads[kRowsToShare] = {}, factors[kRowsToShare] = {};
#pragma unroll
  for (int r = 0; r < kRowsToShare; ++r) {
    if (first + r >= rows || !Position(conv, first + r).real()) continue;
    grads[r] = grad_y[(first + r) * packs + cell.column];
    factors[r] = slopes[(first + r) * packs + cell.column];
  }
  typename P::Floats share = {};
#pragma unroll
  for (int r = 0; r < kRowsToShare; ++r) {
    P rounded = {};
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float product = grads[r][i] * factors[r][i];
      share.data[i] += product;
      rounded.set(i, T(product));
    }
    if (first + r < rows) grad_sums[(first + r) * packs + cell.column] = rounded;
  }
  bias_shares[cell.row * packs + cell.column] = share;
}

// Each position collects its share of the windows that it is in, so nothing is atomic.
template <class P, class T = typename P::Element>
__global__ void scatter(ConvShape conv, const P* grad_y, const float* grad_windows, P* grad_x) {
  const int64_t packs = conv.channels / P::kSize;
  const Cell cell = cell_in_grid(packs);
  if (cell.column >= packs) return;
  const int64_t at = cell.row * packs + cell.column;
  const Position position(conv, cell.row);

  P grad = {};
  if (position.real()) grad = grad_y[at];
  float sums[P::kSize] = {};
  const int taps = conv.taps;
#pragma unroll 3
  for (int tap = 0; tap < taps; ++tap) {
    const int shift = conv.left_padding - tap;
    if (!position.reaches(shift)) continue;
    const float* shares = grad_windows + (at + shift * packs) * P::kSize * taps + tap;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sums[i] += shares[i * taps];
  }
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) grad.set(i, T(grad[i] + sums[i]));
  grad_x[at] = grad;
}

template <class P>
int64_t blocks_for_rows(ConvShape conv, int64_t width) {
  return blocks_for_cells(conv.batch * conv.steps, width / P::kSize);
}

}  // namespace

void gather_windows(Queue queue, ConvShape conv, const void* x, void* windows) {
  const int64_t width = conv.channels * conv.taps;
  with_pack<2 * kPack>(queue, {width}, {windows}, [&](auto pack) {
    using P = decltype(pack);
    launch(queue, gather<P>, blocks_for_rows<P>(conv, width), conv, x, windows);
  });
}

void finish_conv(Queue queue, ConvShape conv, Activation activation, const void* x,
                 const float* sums, const void* bias, void* y, void* slope) {
  with_pack<kPack>(queue, {conv.channels}, {x, sums, bias, y, slope}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t blocks = blocks_for_rows<P>(conv, conv.channels);
    launch(queue, finish<P>, blocks, conv, activation, x, sums, bias, y, slope);
  });
}

void unfinish_conv(Queue queue, ConvShape conv, const void* grad_y, const void* slope,
                   void* grad_sums, float* bias_shares) {
  with_pack<kPack>(queue, {conv.channels}, {grad_y, slope, grad_sums, bias_shares}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t blocks = blocks_for_cells(conv.shares(), conv.channels / P::kSize);
    launch(queue, unfinish<P>, blocks, conv, grad_y, slope, grad_sums, bias_shares);
  });
}

void scatter_windows(Queue queue, ConvShape conv, const void* grad_y, const float* grad_windows,
                     void* grad_x) {
  with_pack<kPack>(queue, {conv.channels}, {grad_y, grad_x}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t blocks = blocks_for_rows<P>(conv, conv.channels);
    launch(queue, scatter<P>, blocks, conv, grad_y, grad_windows, grad_x);
  });
}

}  // namespace cover_fast::cuda

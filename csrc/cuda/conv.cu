// The passes on either side of a convolution's matrix product, which cuBLAS or cuDNN takes.
//
// A position's window is written as a row of [channels, taps], the order in which nn.Conv1d keeps
// its weights, so they are never transposed. Bias, activation, residual and mask are one pass over
// the product. Each thread has one channel of one position.
#include "cuda/common.cuh"

namespace cover_fast::cuda {
namespace {

struct Place {
  int64_t at, channel;  // `at` is in [batch, steps, channels]
  int64_t step, length;

  __device__ explicit Place(const ConvShape& conv) {
    const Cell cell = cell_in_grid(conv.channels);
    // There is a block for every row, so rows have 31 bits.
    const unsigned row = cell.row, steps = conv.steps;
    at = cell.row * conv.channels + cell.column;
    channel = cell.column;
    step = row % steps;
    length = conv.lengths ? conv.lengths[row / steps] : conv.steps;
    if (length > conv.steps) length = conv.steps;
  }

  __device__ bool real() const { return step < length; }
  __device__ bool reaches(int64_t shift) const {
    return real() && step + shift >= 0 && step + shift < length;
  }
};

template <class T>
__global__ void gather(ConvShape conv, const T* x, T* windows) {
  const Place place(conv);
  if (place.channel >= conv.channels) return;
  for (int64_t tap = 0; tap < conv.taps; ++tap) {
    const int64_t shift = tap - conv.left_padding;
    windows[place.at * conv.taps + tap] =
        place.reaches(shift) ? x[place.at + shift * conv.channels] : T(0.f);
  }
}

template <class T>
__global__ void finish(ConvShape conv, Activation activation, const T* x, const float* sums,
                       const T* bias, T* y, T* slopes) {
  const Place place(conv);
  if (place.channel >= conv.channels) return;
  float result = 0, slope = 0;
  if (place.real()) {
    const float z = load(sums, place.at) + load(bias, place.channel);
    if (activation == Activation::kRelu) {
      result = z <= 0 ? 0 : z;
      slope = z <= 0 ? 0 : 1;
    } else if (activation == Activation::kTanh) {
      result = tanhf(z);
      slope = 1 - result * result;
    } else {
      result = sigmoid(z);
      slope = result * (1 - result);
    }
    result += load(x, place.at);
  }
  y[place.at] = T(result);
  if (slopes) slopes[place.at] = T(slope);
}

template <class T>
__global__ void unfinish(ConvShape conv, const T* grad_y, const T* slopes, T* grad_sums) {
  const Place place(conv);
  if (place.channel >= conv.channels) return;
  grad_sums[place.at] = T(place.real() ? load(grad_y, place.at) * load(slopes, place.at) : 0.f);
}

// Each position collects its share of the windows that it is in, so nothing is atomic.
template <class T>
__global__ void scatter(ConvShape conv, const T* grad_y, const float* grad_windows, T* grad_x) {
  const Place place(conv);
  if (place.channel >= conv.channels) return;
  float sum = place.real() ? load(grad_y, place.at) : 0.f;
  for (int64_t tap = 0; tap < conv.taps; ++tap) {
    const int64_t shift = conv.left_padding - tap;
    if (place.reaches(shift)) {
      sum += load(grad_windows, (place.at + shift * conv.channels) * conv.taps + tap);
    }
  }
  grad_x[place.at] = T(sum);
}

int64_t blocks(ConvShape conv) { return blocks_for_cells(conv.batch * conv.steps, conv.channels); }

}  // namespace

void gather_windows(Queue queue, ConvShape conv, const void* x, void* windows) {
  with_dtype(queue,
             [&](auto t) { launch(queue, gather<decltype(t)>, blocks(conv), conv, x, windows); });
}

void finish_conv(Queue queue, ConvShape conv, Activation activation, const void* x,
                 const float* sums, const void* bias, void* y, void* slope) {
  with_dtype(queue, [&](auto t) {
    launch(queue, finish<decltype(t)>, blocks(conv), conv, activation, x, sums, bias, y, slope);
  });
}

void unfinish_conv(Queue queue, ConvShape conv, const void* grad_y, const void* slope,
                   void* grad_sums) {
  with_dtype(queue, [&](auto t) {
    launch(queue, unfinish<decltype(t)>, blocks(conv), conv, grad_y, slope, grad_sums);
  });
}

void scatter_windows(Queue queue, ConvShape conv, const void* grad_y, const float* grad_windows,
                     void* grad_x) {
  with_dtype(queue, [&](auto t) {
    launch(queue, scatter<decltype(t)>, blocks(conv), conv, grad_y, grad_windows, grad_x);
  });
}

}  // namespace cover_fast::cuda

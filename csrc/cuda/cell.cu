// The elementwise part of an LSTM step in training, as one launch. Each thread has one unit of one
// row. Gates are in torch's order: input, forget, candidate, output.
#include "cuda/common.cuh"

namespace cover_fast::cuda {
namespace {

struct Gates {
  float input, forget, candidate, output;

  template <class T>
  __device__ static Gates read(const T* rows, Cell cell, int64_t size) {
    const T* x = rows + 4 * cell.row * size + cell.column;
    return {load(x, 0), load(x, size), load(x, 2 * size), load(x, 3 * size)};
  }

  template <class T>
  __device__ void write(T* rows, Cell cell, int64_t size) const {
    T* x = rows + 4 * cell.row * size + cell.column;
    x[0] = T(input);
    x[size] = T(forget);
    x[2 * size] = T(candidate);
    x[3 * size] = T(output);
  }

  __device__ Gates activated() const {
    return {sigmoid(input), sigmoid(forget), tanhf(candidate), sigmoid(output)};
  }

  __device__ float next_c(float c) const { return forget * c + input * candidate; }
};

// Calls write(elements) with the copy's own type, if one is wanted.
template <class Write>
__device__ inline void write_copy(NarrowCopy copy, const Write& write) {
  if (!copy.data) return;
  if (copy.dtype == Dtype::kFloat16) {
    write(static_cast<__half*>(copy.data));
  } else {
    write(static_cast<__nv_bfloat16*>(copy.data));
  }
}

template <class T>
__global__ void forward(int64_t size, T* sums, const T* previous_c, T* h, T* c,
                        NarrowCopy reduced_h) {
  const Cell cell = cell_in_grid(size);
  if (cell.column >= size) return;
  const int64_t at = cell.row * size + cell.column;
  const Gates gate = Gates::read(sums, cell, size).activated();
  const float state = gate.next_c(load(previous_c, at));
  gate.write(sums, cell, size);
  const float result = gate.output * tanhf(state);
  store(c, at, state);
  store(h, at, result);
  write_copy(reduced_h, [&](auto* copy) { store(copy, at, result); });
}

template <class T>
__global__ void backward(int64_t size, const T* gates, const T* previous_c, const T* c,
                         const T* grad_h, T* grad_c, T* grad_sums, NarrowCopy reduced_grad_sums) {
  const Cell cell = cell_in_grid(size);
  if (cell.column >= size) return;
  const int64_t at = cell.row * size + cell.column;
  const auto [input, forget, candidate, output] = Gates::read(gates, cell, size);
  const float tanh_c = tanhf(load(c, at)), to_h = load(grad_h, at);
  const float to_c = load(grad_c, at) + to_h * output * (1 - tanh_c * tanh_c);
  const Gates to_sums{
      to_c * candidate * input * (1 - input), to_c * load(previous_c, at) * forget * (1 - forget),
      to_c * input * (1 - candidate * candidate), to_h * tanh_c * output * (1 - output)};
  to_sums.write(grad_sums, cell, size);
  write_copy(reduced_grad_sums, [&](auto* copy) { to_sums.write(copy, cell, size); });
  store(grad_c, at, to_c * forget);
}

}  // namespace

void cell_forward(Queue queue, const CellForward& in) {
  with_dtype(queue, [&](auto t) {
    launch(queue, forward<decltype(t)>, blocks_for_cells(in.rows, in.size), in.size, in.gates,
           in.previous_c, in.h, in.c, in.reduced_h);
  });
}

void cell_backward(Queue queue, const CellBackward& in) {
  with_dtype(queue, [&](auto t) {
    launch(queue, backward<decltype(t)>, blocks_for_cells(in.rows, in.size), in.size, in.gates,
           in.previous_c, in.c, in.grad_h, in.grad_c, in.grad_gates, in.reduced_grad_gates);
  });
}

}  // namespace cover_fast::cuda

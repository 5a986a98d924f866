// A frozen layer's way from tensors to `Stack`. The ops keep no state: the packed weights are a
// tensor of bytes, which a list of numbers describes. See cover_fast/frozen/stack.py.
#include <torch/csrc/stable/library.h>

#include <numeric>
#include <tuple>

#include "kernels/isa.h"
#include "layers/stack.h"
#include "ops/lengths.h"
#include "ops/runtime.h"

namespace cover_fast::cpu {
namespace {

using Optional = std::optional<Tensor>;
using Numbers = std::vector<int64_t>;

const Placement kFloat = cpu_floats(), kBytes = kFloat.with(ScalarType::Byte);

// The fields of `Layout` in Python, in order.
struct Layout {
  const Isa* isa;
  Precision precision;
  StackShape shape;
  bool is_cell;

  explicit Layout(const Numbers& numbers) {
    constexpr int64_t kWidest = 1 << 17, kDeepest = 1 << 10;  // so that no size overflows
    if (numbers.size() != 12) refuse("layout must have 12 numbers, got ", numbers.size());
    auto next = numbers.begin();
    const auto take = [&](const char* name, int64_t least, int64_t most) {
      if (*next < least || *next > most) {
        refuse(name, " must be between ", least, " and ", most, ", got ", *next);
      }
      return *next++;
    };
    isa = &supported()[take("the instruction set", 0, supported().size() - 1)];
    precision = Precision(take("the precision", 0, int(Precision::kInt8)));
    shape.input_size = take("input_size", 1, 1 << 24);
    shape.size = take("hidden_size", 1, kWidest);
    shape.recurrent_layers = take("num_layers", 0, kDeepest);
    shape.directions = take("the number of directions", 1, 2);
    shape.conv_layers = take("conv_layers", !shape.recurrent_layers, kDeepest);
    shape.taps = take("kernel_size", 1, kDeepest);
    shape.activation = Activation(take("the activation", 0, int(Activation::kSigmoid)));
    shape.causal = take("causal", 0, 1);
    shape.cell = take("the cell", 0, isa->kernels->recurrent.count - 1);
    is_cell =
        take("is_cell", 0, shape.recurrent_layers * shape.directions == 1 && !shape.conv_layers);
    shape.scales_input = precision == Precision::kInt8 && shape.recurrent_layers;
    if (shape.past_rows() && (shape.directions > 1 || !has_c())) {
      refuse("causal convolutions need one direction, and a cell that has c");
    }
    if (!shape.recurrent_layers && shape.input_size != shape.width()) {
      refuse("without a recurrent layer, input_size must be ", shape.width(), ", got ",
             shape.input_size);
    }
  }

  bool has_c() const { return isa->kernels->recurrent.cells[shape.cell].shape.states > 1; }

  // 8-bit inputs keep to those that come from a recurrent layer, since a user's can have any range.
  // Without such a layer the residuals carry that range through all convolutions. A cell reads its
  // input's weights for every step, and so leaves out their low bytes where it can.
  Stack stack(const std::function<Word*(int64_t)>& memory) const {
    Precision first = precision, others = precision;
    if (precision == Precision::kInt8) {
      first = is_cell ? Precision::kSplit : Precision::kInt16;
      if (!shape.recurrent_layers) others = Precision::kFloat16;
    }
    return {shape, *isa->kernels, isa->gemm(first), isa->gemm(others), memory};
  }

  Stack stack(const Tensor& packed) const {
    return stack([&](int64_t words) {
      kBytes.check("packed", packed, {words * int64_t(sizeof(Word))});
      const Word* data = input<Word>(packed);
      if (!packed.is_contiguous() || reinterpret_cast<uintptr_t>(data) % sizeof(Word)) {
        refuse("packed must be contiguous and aligned");
      }
      return const_cast<Word*>(data);
    });
  }
};

// `weights` has a matrix [outputs, depth] for each of the stack's, and `biases` a vector. Only a
// stack that scales its input reads `input_scales`.
Tensor pack_stack(const std::vector<Tensor>& weights, const std::vector<Tensor>& biases,
                  const Optional& input_scales, const Numbers& layout) {
  Tensor packed;
  const Stack stack = Layout(layout).stack([&](int64_t words) {
    packed = kBytes.empty({words * int64_t(sizeof(Word))});
    prefer_huge_pages(output<Word>(packed), packed.numel());
    return output<Word>(packed);
  });
  if (int64_t(weights.size()) != stack.matrices() || biases.size() != weights.size()) {
    refuse("weights and biases must number ", stack.matrices(), ", got ", weights.size(), " and ",
           biases.size());
  }
  if (stack.input_scales()) {
    if (!input_scales) refuse("input_scales must be a tensor, got None");
    const Tensor scales = kFloat.checked("input_scales", *input_scales, {stack.depth(0)});
    std::copy_n(input<float>(scales), stack.depth(0), stack.input_scales());
  }
  stack.pack([&](int64_t i) {
    const int64_t outputs = stack.outputs(i), depth = stack.depth(i);
    const Tensor weight = kFloat.checked("a weight", weights[i], {outputs, depth});
    const Tensor bias = kFloat.checked("a bias", biases[i], {outputs});
    const auto read = [weight, data = input<float>(weight), depth](int64_t row, int64_t first,
                                                                   int64_t count, float* out) {
      std::copy_n(data + row * depth + first, count, out);
    };
    const Floats terms(input<float>(bias), input<float>(bias) + outputs);
    return Affine{outputs, depth, read, terms};
  });
  return packed;
}

Tensor unpack_matrix(const Tensor& packed, const Numbers& layout, int64_t index) {
  const Stack stack = Layout(layout).stack(packed);
  if (index < 0 || index >= stack.matrices()) refuse("the stack has no matrix ", index);
  const Tensor weight = kFloat.empty({stack.outputs(index), stack.depth(index)});
  stack.unpack(index, output<float>(weight));
  return weight;
}

Numbers multiples(int64_t count, int64_t factor) {
  Numbers numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = i * factor;
  return numbers;
}

// x is [T, B, C], [B, T, C] or [T, C].
Sequences padded_sequences(const Tensor& x, const Optional& lengths, bool batch_first) {
  const bool by_sequence = batch_first || x.dim() == 2;
  const int64_t batch = x.dim() == 2 ? 1 : x.size(by_sequence ? 0 : 1);
  const int64_t steps = x.size(by_sequence ? x.dim() - 2 : 0);
  if (lengths) kFloat.with(ScalarType::Long).check("lengths", *lengths, {batch});
  return {lengths ? checked_lengths(*lengths, steps) : Numbers(batch, steps),
          multiples(batch, by_sequence ? steps : 1), multiples(steps, by_sequence ? 1 : batch),
          batch * steps};
}

// From the fields of a PackedSequence.
Sequences packed_sequences(const Tensor& x, const Tensor& batch_sizes, const Optional& ranks) {
  check_dimensions("the data of a PackedSequence", x, 2);
  const Numbers sizes = checked_lengths(batch_sizes, x.size(0), "batch_sizes");
  if (!std::is_sorted(sizes.rbegin(), sizes.rend())) refuse("batch_sizes must not increase");
  const int64_t batch = sizes.empty() ? 0 : sizes[0];
  Sequences sequences;
  for (const int64_t size : sizes) {
    sequences.step_rows.push_back(sequences.rows);
    sequences.rows += size;
  }
  if (sequences.rows != x.size(0)) {
    refuse("batch_sizes must add up to the ", x.size(0), " rows of data, got ", sequences.rows);
  }
  const Numbers in_order = multiples(batch, 1);
  sequences.first_rows = ranks ? checked_lengths(*ranks, batch, "unsorted_indices") : in_order;
  Numbers sorted = sequences.first_rows;
  std::sort(sorted.begin(), sorted.end());
  if (sorted != in_order) refuse("unsorted_indices must be a permutation of ", batch, " numbers");
  for (const int64_t rank : sequences.first_rows) {
    const auto has_it = [&](int64_t size) { return size > rank; };
    const auto end = std::partition_point(sizes.begin(), sizes.end(), has_it);
    sequences.lengths.push_back(end - sizes.begin());
  }
  return sequences;
}

void zero_padding(const Sequences& sequences, int64_t width, float* y) {
  const int64_t steps = sequences.step_rows.size();
  for (int64_t b = 0; b < sequences.count(); ++b) {
    for (int64_t t = sequences.lengths[b]; t < steps; ++t) {
      std::fill_n(y + sequences.row(b, t) * width, width, 0);
    }
  }
}

// A new tensor that the stack can advance in place. It has `more` layers after those of `shape`,
// which `given` may lack. They are then zero.
Tensor first_state(const char* name, const Optional& given, Shape shape, int64_t more = 0) {
  Numbers whole = shape.vec();
  whole[0] += more;
  const Tensor state = new_floats(whole);
  float* rest = output<float>(state);
  if (given) {
    const Tensor dense = kFloat.checked(name, *given, given->sizes().equals(shape) ? shape : whole);
    rest = std::copy_n(input<float>(dense), dense.numel(), rest);
  }
  std::fill(rest, output<float>(state) + state.numel(), 0);
  return state;
}

// Runs the stack from these first states, and returns the last. Without c, that is empty. The past
// of causal convolutions follows the layers of c.
std::tuple<Tensor, Tensor> run(const Layout& layout, const Tensor& packed,
                               const Sequences& sequences, const Tensor& x, const Optional& h_0,
                               const Optional& c_0, Shape state_sizes, float* y) {
  const Stack stack = layout.stack(packed);
  const int64_t size = layout.shape.size, past_rows = layout.shape.past_rows();
  const Tensor h = first_state("h_0", h_0, state_sizes);
  const Tensor c =
      layout.has_c() ? first_state("c_0", c_0, state_sizes, past_rows) : new_floats({0});
  States states{output<float>(h), layout.has_c() ? output<float>(c) : nullptr, size, !h_0};
  states.large = h_0 && layout.precision == Precision::kInt8 && is_large(states.h, h.numel());
  StackCall call{sequences, input<float>(x), nullptr, y, states, sequences.count() * size, [] {}};
  if (past_rows) {
    call.past = states.c + h.numel();
    call.starts = !c_0 || c_0->numel() == h.numel();
  }
  const int64_t weights = packed.numel() / sizeof(Word);  // or fewer, but each then takes less time
  in_parallel_region((sequences.rows + 4) * weights, [&] { stack.run(call); });
  return {h, c};
}

std::tuple<Tensor, Tensor, Tensor> run_stack(const Tensor& any_x, const Optional& h_0,
                                             const Optional& c_0, const Tensor& packed,
                                             const Numbers& numbers, const Optional& lengths,
                                             const Optional& batch_sizes, const Optional& ranks,
                                             bool batch_first) {
  const Layout layout(numbers);
  const StackShape& shape = layout.shape;
  if (!any_x.defined() || any_x.dim() != 2) check_dimensions("input", any_x, 3);
  Numbers sizes = any_x.sizes().vec();
  sizes.back() = shape.input_size;
  const Tensor x = kFloat.checked("input", any_x, sizes);
  const Sequences sequences = batch_sizes ? packed_sequences(x, *batch_sizes, ranks)
                                          : padded_sequences(x, lengths, batch_first);

  Numbers state_sizes{shape.recurrent_layers * shape.directions, sequences.count(), shape.size};
  if (x.dim() == 2 && !batch_sizes) state_sizes.erase(state_sizes.begin() + 1);
  sizes.back() = shape.width();
  const Tensor y = new_floats(sizes);
  prefer_huge_pages(output<float>(y), y.numel() * sizeof(float));
  if (!batch_sizes) zero_padding(sequences, shape.width(), output<float>(y));
  const auto [h, c] = run(layout, packed, sequences, x, h_0, c_0, state_sizes, output<float>(y));
  return {y, h, c};
}

// One step of one layer. x is [B, C] or [C], and the states have the same leading axes.
std::tuple<Tensor, Tensor> run_cell(const Tensor& any_x, const Optional& h_0, const Optional& c_0,
                                    const Tensor& packed, const Numbers& numbers) {
  const Layout layout(numbers);
  if (!layout.is_cell) refuse("layout must be that of a cell");
  if (!any_x.defined() || any_x.dim() != 1) check_dimensions("input", any_x, 2);
  Numbers sizes = any_x.sizes().vec();
  sizes.back() = layout.shape.input_size;
  const Tensor x = kFloat.checked("input", any_x, sizes);
  const int64_t batch = x.dim() == 1 ? 1 : x.size(0);
  sizes.back() = layout.shape.size;
  const Scratch y(batch * layout.shape.size);
  const Sequences sequences{Numbers(batch, 1), multiples(batch, 1), {0}, batch};
  return run(layout, packed, sequences, x, h_0, c_0, sizes, y.data());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cpu, m) {
  m.def(
      "pack_stack(Tensor[] weights, Tensor[] biases, Tensor? input_scales, int[] layout) -> "
      "Tensor");
  m.def("unpack_matrix(Tensor packed, int[] layout, int index) -> Tensor");
  m.def(
      "run_stack(Tensor x, Tensor? h_0, Tensor? c_0, Tensor packed, int[] layout, Tensor? lengths, "
      "Tensor? batch_sizes, Tensor? unsorted_indices, bool batch_first) -> (Tensor, Tensor, "
      "Tensor)");
  m.def(
      "run_cell(Tensor x, Tensor? h_0, Tensor? c_0, Tensor packed, int[] layout) -> (Tensor, "
      "Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(cover_fast_cpu, CPU, m) {
  m.impl("pack_stack", TORCH_BOX(&pack_stack));
  m.impl("unpack_matrix", TORCH_BOX(&unpack_matrix));
  m.impl("run_stack", TORCH_BOX(&run_stack));
  m.impl("run_cell", TORCH_BOX(&run_cell));
}

}  // namespace cover_fast::cpu

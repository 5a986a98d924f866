// The CUDA ops: the way from tensors to the kernels. Fake-tensor and autograd rules are in
// cover_fast/ops.
#include <tuple>

#include "arguments.h"
#include "cuda/device.h"
#include "cuda/kernels.h"
#include "schemas.h"

namespace cover_fast::cuda {
namespace {

namespace stable = torch::stable;

// For the length of an op: makes the device of its first tensor the current one.
class Scope : public Placement {
 public:
  Scope(const char* name, const Tensor& first)
      : Placement(placement_of(name, first)),
        call{dtype_of(name, first), current_stream(device.index())},
        guard_(device.index()) {}

  Placement floats() const { return with(ScalarType::Float); }
  Placement integers() const { return with(ScalarType::Long); }

  // By cuBLAS. The result is checked like any argument, since autocast could change its dtype.
  Tensor product(const Tensor& a, const Tensor& b) const {
    return checked("a matrix product", stable::matmul(a, b), {a.size(0), b.size(1)});
  }

  Tensor narrowed(const Tensor& x) const {
    return x.scalar_type() == dtype ? x : stable::to(x, dtype);
  }

  Tensor sum_of_rows(const Tensor& x) const {
    const int64_t first = 0;
    return narrowed(stable::sum(x, Shape(&first, 1)));
  }

  const Call call;

 private:
  static Placement placement_of(const char* name, const Tensor& x) {
    if (!x.defined()) refuse(name, " must be a tensor, got None");
    if (x.device().type() != kDeviceType) refuse(name, " must be on a GPU like the other tensors");
    return {x.device(), x.scalar_type()};
  }

  static Dtype dtype_of(const char* name, const Tensor& x) {
    if (x.scalar_type() == ScalarType::Float) return Dtype::kFloat32;
    if (x.scalar_type() == ScalarType::Half) return Dtype::kFloat16;
    if (x.scalar_type() == ScalarType::BFloat16) return Dtype::kBfloat16;
    refuse(name, " must be float32, float16 or bfloat16, got ", x.scalar_type());
  }

  const DeviceGuard guard_;
};

struct Conv : ConvArguments {
  using ConvArguments::ConvArguments;

  ConvShape shape() const { return {batch, steps, channels, taps, input<int64_t>(lengths)}; }
  Tensor matrix() const { return stable::view(weight, {channels, channels * taps}); }

  Tensor windows(const Scope& on) const {
    const Tensor out = on.empty({batch * steps, channels * taps});
    gather_windows(on.call, shape(), input<void>(x), output<void>(out));
    return out;
  }
};

std::tuple<Tensor, Tensor> conv_layer(const Tensor& x, const Tensor& weight, const Tensor& any_bias,
                                      const std::optional<Tensor>& lengths,
                                      const std::string& activation, bool keep_slope) {
  const Scope on("x", x);
  const Conv conv(on, x, weight, lengths);
  const Tensor bias = on.checked("bias", any_bias, {conv.channels});
  const Tensor sums = on.product(conv.windows(on), stable::transpose(conv.matrix(), 0, 1));
  const Tensor y = on.empty(x.sizes()), slope = keep_slope ? on.empty(x.sizes()) : on.empty({0});
  finish_conv(on.call, conv.shape(), parse_activation(activation), input<void>(conv.x),
              input<void>(sums), input<void>(bias), output<void>(y),
              keep_slope ? output<void>(slope) : nullptr);
  return {y, slope};
}

std::tuple<Tensor, Tensor, Tensor> conv_layer_backward(const Tensor& any_grad_y,
                                                       const Tensor& any_slope, const Tensor& x,
                                                       const Tensor& weight,
                                                       const std::optional<Tensor>& lengths) {
  const Scope on("x", x);
  const Conv conv(on, x, weight, lengths);
  const Tensor grad_y = on.checked("grad_y", any_grad_y, x.sizes());
  const Tensor slope = on.checked("slope", any_slope, x.sizes());
  const Tensor grad_sums = on.empty({conv.batch * conv.steps, conv.channels});
  unfinish_conv(on.call, conv.shape(), input<void>(grad_y), input<void>(slope),
                output<void>(grad_sums));
  const Tensor grad_matrix = on.product(stable::transpose(grad_sums, 0, 1), conv.windows(on));
  const Tensor grad_windows = on.product(grad_sums, conv.matrix()), grad_x = on.empty(x.sizes());
  scatter_windows(on.call, conv.shape(), input<void>(grad_y), input<void>(grad_windows),
                  output<void>(grad_x));
  return {grad_x, stable::view(grad_matrix, weight.sizes()), on.sum_of_rows(grad_sums)};
}

Attention pointers(const AttentionArguments& args, const Tensor& scores) {
  return {args.batch,
          args.queries,
          args.steps,
          args.width,
          args.value_width,
          input<void>(args.query),
          input<void>(args.keys),
          input<void>(args.values),
          input<void>(args.v),
          input<bool>(args.mask),
          output<float>(scores)};
}

std::tuple<Tensor, Tensor> additive_attention(const Tensor& query, const Tensor& keys,
                                              const Tensor& values, const Tensor& v,
                                              const std::optional<Tensor>& mask) {
  const Scope on("query", query);
  const AttentionArguments args(on, query, keys, values, v, mask);
  const Tensor context = on.empty({args.batch, args.queries, args.value_width});
  const Tensor weights = on.empty({args.batch, args.queries, args.steps});
  const Tensor scores = on.floats().empty(weights.sizes());
  attention_forward(on.call, pointers(args, scores), output<void>(context), output<void>(weights));
  return {context, weights};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> additive_attention_backward(
    const Tensor& any_grad_context, const Tensor& any_grad_weights, const Tensor& any_weights,
    const Tensor& query, const Tensor& keys, const Tensor& values, const Tensor& v,
    const std::optional<Tensor>& mask, bool query_only) {
  const Scope on("query", query);
  const AttentionArguments args(on, query, keys, values, v, mask);
  const Tensor weights = on.checked("weights", any_weights, {args.batch, args.queries, args.steps});
  const Tensor grad_weights = on.checked("grad_weights", any_grad_weights, weights.sizes());
  const Tensor grad_context =
      on.checked("grad_context", any_grad_context, {args.batch, args.queries, args.value_width});
  const Tensor scores = on.floats().empty(weights.sizes());
  const Tensor grad_query = on.floats().empty(query.sizes());
  const auto run = [&](void* grad_keys, void* grad_values, float* v_shares) {
    attention_backward(on.call, pointers(args, scores), input<void>(weights),
                       {input<void>(grad_context), input<void>(grad_weights),
                        output<float>(grad_query), grad_keys, grad_values, v_shares});
    return on.narrowed(grad_query);
  };
  if (query_only)
    return {run(nullptr, nullptr, nullptr), on.empty({0}), on.empty({0}), on.empty({0})};

  const Tensor grad_keys = on.empty(keys.sizes()), grad_values = on.empty(values.sizes());
  const Tensor shares = on.floats().empty({args.batch, args.width});
  return {run(output<void>(grad_keys), output<void>(grad_values), output<float>(shares)), grad_keys,
          grad_values, on.sum_of_rows(shares)};
}

void lstm_cell(const Tensor& gates, const Tensor& any_previous_c, const Tensor& h,
               const Tensor& c) {
  const Scope on("gates", gates);
  check_dimensions("c", c, 2);
  const int64_t rows = c.size(0), size = c.size(1);
  const Tensor previous_c = on.checked("previous_c", any_previous_c, c.sizes());
  cell_forward(on.call, {rows, size, on.writable<void>("gates", gates, {rows, 4 * size}),
                         input<void>(previous_c), on.writable<void>("h", h, c.sizes()),
                         on.writable<void>("c", c, c.sizes())});
}

void lstm_cell_backward(const Tensor& any_gates, const Tensor& any_previous_c, const Tensor& any_c,
                        const Tensor& any_grad_h, const Tensor& grad_c, const Tensor& grad_gates) {
  const Scope on("gates", any_gates);
  check_dimensions("c", any_c, 2);
  const int64_t rows = any_c.size(0), size = any_c.size(1);
  const Tensor gates = on.checked("gates", any_gates, {rows, 4 * size});
  const Tensor previous_c = on.checked("previous_c", any_previous_c, {rows, size});
  const Tensor c = on.checked("c", any_c, {rows, size});
  const Tensor grad_h = on.checked("grad_h", any_grad_h, {rows, size});
  cell_backward(on.call, {rows, size, input<void>(gates), input<void>(previous_c), input<void>(c),
                          input<void>(grad_h), on.writable<void>("grad_c", grad_c, {rows, size}),
                          on.writable<void>("grad_gates", grad_gates, gates.sizes())});
}

void beam_cell_op(const Tensor& any_gates, const Tensor& any_recurrent,
                  const Tensor& any_previous_c, const Tensor& any_parents, const Tensor& h,
                  const Tensor& c) {
  const Scope on("gates", any_gates);
  check_dimensions("h", h, 2);
  const int64_t rows = h.size(0), size = h.size(1);
  const Tensor gates = on.checked("gates", any_gates, {rows, 4 * size});
  const Tensor recurrent = on.checked("recurrent", any_recurrent, gates.sizes());
  const Tensor previous_c = on.floats().checked("previous_c", any_previous_c, h.sizes());
  const Tensor parents = on.integers().checked("parents", any_parents, {rows});
  beam_cell(on.call,
            {rows, size, input<void>(gates), input<void>(recurrent), input<float>(previous_c),
             input<int64_t>(parents), on.writable<void>("h", h, h.sizes()),
             on.floats().writable<float>("c", c, h.sizes())});
}

void advance_beams_op(const Tensor& any_logits, const Tensor& any_banned, int64_t end,
                      const Tensor& totals, const Tensor& free, const Tensor& left,
                      const Tensor& parents, const Tensor& tokens, const Tensor& finals) {
  const Scope on("logits", any_logits);
  check_dimensions("logits", any_logits, 3);
  const Tensor logits = on.checked("logits", any_logits, any_logits.sizes());
  const int64_t batch = logits.size(0), places = logits.size(1), vocabulary = logits.size(2);
  constexpr int64_t kMaxTokens = INT32_MAX / kMaxPlaces;
  if (places < 1 || places > kMaxPlaces || vocabulary < 1 || vocabulary > kMaxTokens) {
    refuse("logits must have 1 to ", kMaxPlaces, " places and 1 to ", kMaxTokens, " tokens, got ",
           describe(logits.sizes()));
  }
  const Tensor banned = on.with(ScalarType::Bool).checked("banned", any_banned, {vocabulary});
  const int64_t chunks = (vocabulary + kChunk - 1) / kChunk;
  const Placement floats = on.floats(), integers = on.integers();
  const Tensor normalisers = floats.empty({batch, places, chunks});
  const Tensor candidates = integers.empty({batch, places, chunks, places});
  advance_beams(on.call, {batch, places, vocabulary, end, input<void>(logits), input<bool>(banned),
                          floats.writable<float>("totals", totals, {batch, places}),
                          integers.writable<int64_t>("free", free, {batch}),
                          integers.writable<int64_t>("left", left, {batch}),
                          integers.writable<int64_t>("parents", parents, {batch, places}),
                          integers.writable<int64_t>("tokens", tokens, {batch, places}),
                          floats.writable<float>("finals", finals, {batch, places}), chunks,
                          output<float>(normalisers), output<uint64_t>(candidates)});
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cuda, m) {
  for (const char* schema : kSharedSchemas) m.def(schema);
  m.def("lstm_cell(Tensor(a!) gates, Tensor previous_c, Tensor(b!) h, Tensor(c!) c) -> ()");
  m.def(
      "lstm_cell_backward(Tensor gates, Tensor previous_c, Tensor c, Tensor grad_h, "
      "Tensor(a!) grad_c, Tensor(b!) grad_gates) -> ()");
  m.def(
      "beam_cell(Tensor gates, Tensor recurrent, Tensor previous_c, Tensor parents, Tensor(a!) h, "
      "Tensor(b!) c) -> ()");
  m.def(
      "advance_beams(Tensor logits, Tensor banned, int end, Tensor(a!) totals, Tensor(b!) free, "
      "Tensor(c!) left, Tensor(d!) parents, Tensor(e!) tokens, Tensor(f!) finals) -> ()");
}

COVER_FAST_DEVICE_IMPL(cover_fast_cuda, m) {
  m.impl("conv_layer", TORCH_BOX(&conv_layer));
  m.impl("conv_layer_backward", TORCH_BOX(&conv_layer_backward));
  m.impl("additive_attention", TORCH_BOX(&additive_attention));
  m.impl("additive_attention_backward", TORCH_BOX(&additive_attention_backward));
  m.impl("lstm_cell", TORCH_BOX(&lstm_cell));
  m.impl("lstm_cell_backward", TORCH_BOX(&lstm_cell_backward));
  m.impl("beam_cell", TORCH_BOX(&beam_cell_op));
  m.impl("advance_beams", TORCH_BOX(&advance_beams_op));
}

}  // namespace cover_fast::cuda

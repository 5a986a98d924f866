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

Tensor pointwise_convolution(const Tensor& x, const Tensor& filters) {
  using stable::detail::from;
  const std::vector<int64_t> one{1}, zero{0};
  // No bias; stride, padding, dilation and groups.
  StableIValue stack[] = {from(x),    from(filters), from(std::nullopt), from(one),
                          from(zero), from(one),     from(int64_t{1})};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::conv1d", "", stack, TORCH_ABI_VERSION));
  return stable::detail::to<Tensor>(stack[0]);
}

// For the length of an op: makes the device of its first tensor the current one.
class Scope : public Placement {
 public:
  Scope(const char* name, const Tensor& first)
      : Placement(placement_of(name, first)),
        queue{dtype_of(name, first), current_stream(device.index())},
        guard_(device.index()) {}

  Placement floats() const { return with(ScalarType::Float); }
  Placement integers() const { return with(ScalarType::Long); }

  // A convolution's matrix product, summed and returned in float32. Float32 operands go through a
  // pointwise convolution, so that TF32 follows torch's setting for convolutions and no other. The
  // result is checked like any argument, since autocast could change its dtype.
  Tensor product(const Tensor& a, const Tensor& b) const {
    const int64_t rows = a.size(0), columns = b.size(1);
    Tensor sums;
    if (a.numel() == 0 || b.numel() == 0) {
      sums = stable::to(stable::matmul(a, b), ScalarType::Float);
    } else if (dtype == ScalarType::Float) {
      const Tensor filters = stable::unsqueeze(stable::transpose(b, 0, 1), 2);
      sums = stable::squeeze(pointwise_convolution(stable::unsqueeze(a, 2), filters), 2);
    } else {
      sums = widening_product(a, b);
    }
    return floats().checked("a matrix product", sums, {rows, columns});
  }

  Tensor downcast(const Tensor& x) const {
    return x.scalar_type() == dtype ? x : stable::to(x, dtype);
  }

  Tensor sum_of_rows(const Tensor& x) const {
    const int64_t first = 0;
    return downcast(stable::sum(x, Shape(&first, 1)));
  }

  NarrowCopy reduced_copy(const char* name, const std::optional<Tensor>& x, Shape shape) const {
    if (!x) return {};
    const ScalarType reduced = x->scalar_type();
    if (reduced != ScalarType::Half && reduced != ScalarType::BFloat16) {
      refuse(name, " must be float16 or bfloat16, got ", reduced);
    }
    return {dtype_of(name, *x), with(reduced).writable<void>(name, *x, shape)};
  }

  const Queue queue;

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
  int64_t left_padding;

  Conv(const Scope& on, const Tensor& any_x, const Tensor& any_weight,
       const std::optional<Tensor>& any_lengths, bool causal)
      : ConvArguments(on, any_x, any_weight, any_lengths),
        left_padding(causal ? taps - 1 : taps / 2) {}

  ConvShape shape() const {
    return {batch, steps, channels, taps, left_padding, input<int64_t>(lengths)};
  }
  Tensor matrix() const { return stable::view(weight, {channels, channels * taps}); }

  Tensor windows(const Scope& on) const {
    const Tensor out = on.empty({batch * steps, channels * taps});
    gather_windows(on.queue, shape(), input<void>(x), output<void>(out));
    return out;
  }
};

std::tuple<Tensor, Tensor> conv_layer(const Tensor& x, const Tensor& weight, const Tensor& any_bias,
                                      const std::optional<Tensor>& lengths, int64_t activation,
                                      bool keep_slope, bool causal) {
  const Scope on("x", x);
  const Conv conv(on, x, weight, lengths, causal);
  const Tensor bias = on.checked("bias", any_bias, {conv.channels});
  const Tensor sums = on.product(conv.windows(on), stable::transpose(conv.matrix(), 0, 1));
  const Tensor y = on.empty(x.sizes());
  const Tensor slope = keep_slope ? on.empty(x.sizes()) : on.empty({0});
  finish_conv(on.queue, conv.shape(), checked_activation(activation), input<void>(conv.x),
              input<float>(sums), input<void>(bias), output<void>(y),
              keep_slope ? output<void>(slope) : nullptr);
  return {y, slope};
}

std::tuple<Tensor, Tensor, Tensor> conv_layer_backward(const Tensor& any_grad_y,
                                                       const Tensor& any_slope, const Tensor& x,
                                                       const Tensor& weight,
                                                       const std::optional<Tensor>& lengths,
                                                       bool causal) {
  const Scope on("x", x);
  const Conv conv(on, x, weight, lengths, causal);
  const Tensor grad_y = on.checked("grad_y", any_grad_y, x.sizes());
  const Tensor slope = on.checked("slope", any_slope, x.sizes());
  const Tensor grad_sums = on.empty({conv.batch * conv.steps, conv.channels});
  const Tensor bias_shares = on.floats().empty({conv.shape().shares(), conv.channels});
  unfinish_conv(on.queue, conv.shape(), input<void>(grad_y), input<void>(slope),
                output<void>(grad_sums), output<float>(bias_shares));
  const Tensor grad_matrix = on.product(stable::transpose(grad_sums, 0, 1), conv.windows(on));
  const Tensor grad_windows = on.product(grad_sums, conv.matrix());
  const Tensor grad_x = on.empty(x.sizes());
  scatter_windows(on.queue, conv.shape(), input<void>(grad_y), input<float>(grad_windows),
                  output<void>(grad_x));
  return {grad_x, stable::view(on.downcast(grad_matrix), weight.sizes()),
          on.sum_of_rows(bias_shares)};
}

Attention pointers(const ScoreArguments& args, const Tensor& scores) {
  return {args.batch,
          args.queries,
          args.steps,
          args.width,
          0,
          input<void>(args.query),
          input<void>(args.keys),
          nullptr,
          input<void>(args.v),
          nullptr,
          output<float>(scores)};
}

Attention pointers(const AttentionArguments& args, const Tensor& scores) {
  Attention in = pointers(static_cast<const ScoreArguments&>(args), scores);
  in.value_width = args.value_width;
  in.values = input<void>(args.values);
  in.mask = input<bool>(args.mask);
  return in;
}

Tensor additive_scores(const Tensor& query, const Tensor& keys, const Tensor& v) {
  const Scope on("query", query);
  const ScoreArguments args(on, query, keys, v);
  const Tensor scores = on.floats().empty({args.batch, args.queries, args.steps});
  scores_forward(on.queue, pointers(args, scores));
  return on.downcast(scores);
}

std::tuple<Tensor, Tensor, Tensor> additive_scores_backward(const Tensor& any_grad_scores,
                                                            const Tensor& query, const Tensor& keys,
                                                            const Tensor& v) {
  const Scope on("query", query);
  const ScoreArguments args(on, query, keys, v);
  const Tensor given =
      on.checked("grad_scores", any_grad_scores, {args.batch, args.queries, args.steps});
  const Tensor grad_scores = stable::to(given, ScalarType::Float);
  const Tensor grad_query = on.floats().empty(query.sizes()), grad_keys = on.empty(keys.sizes());
  const Tensor v_shares = on.floats().empty({args.batch, args.width});
  scores_backward(on.queue, pointers(args, grad_scores), output<float>(grad_query),
                  output<void>(grad_keys), output<float>(v_shares));
  return {on.downcast(grad_query), grad_keys, on.sum_of_rows(v_shares)};
}

std::tuple<Tensor, Tensor> additive_attention(const Tensor& query, const Tensor& keys,
                                              const Tensor& values, const Tensor& v,
                                              const std::optional<Tensor>& mask) {
  const Scope on("query", query);
  const AttentionArguments args(on, query, keys, values, v, mask);
  const Tensor context = on.empty({args.batch, args.queries, args.value_width});
  const Tensor weights = on.empty({args.batch, args.queries, args.steps});
  const Tensor scores = on.floats().empty(weights.sizes());
  attention_forward(on.queue, pointers(args, scores), output<void>(context), output<void>(weights));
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
    attention_backward(on.queue, pointers(args, scores), input<void>(weights),
                       {input<void>(grad_context), input<void>(grad_weights),
                        output<float>(grad_query), grad_keys, grad_values, v_shares});
    return on.downcast(grad_query);
  };
  if (query_only)
    return {run(nullptr, nullptr, nullptr), on.empty({0}), on.empty({0}), on.empty({0})};

  const Tensor grad_keys = on.empty(keys.sizes()), grad_values = on.empty(values.sizes());
  const Tensor shares = on.floats().empty({args.batch, args.width});
  return {run(output<void>(grad_keys), output<void>(grad_values), output<float>(shares)), grad_keys,
          grad_values, on.sum_of_rows(shares)};
}

void lstm_cell(const Tensor& gates, const Tensor& any_previous_c, const Tensor& h, const Tensor& c,
               const std::optional<Tensor>& reduced_h) {
  const Scope on("gates", gates);
  check_dimensions("c", c, 2);
  const int64_t rows = c.size(0), size = c.size(1);
  const Tensor previous_c = on.checked("previous_c", any_previous_c, c.sizes());
  cell_forward(on.queue, {rows, size, on.writable<void>("gates", gates, {rows, 4 * size}),
                          input<void>(previous_c), on.writable<void>("h", h, c.sizes()),
                          on.writable<void>("c", c, c.sizes()),
                          on.reduced_copy("reduced_h", reduced_h, c.sizes())});
}

void lstm_cell_backward(const Tensor& any_gates, const Tensor& any_previous_c, const Tensor& any_c,
                        const Tensor& any_grad_h, const Tensor& grad_c, const Tensor& grad_gates,
                        const std::optional<Tensor>& reduced_grad_gates) {
  const Scope on("gates", any_gates);
  check_dimensions("c", any_c, 2);
  const int64_t rows = any_c.size(0), size = any_c.size(1);
  const Tensor gates = on.checked("gates", any_gates, {rows, 4 * size});
  const Tensor previous_c = on.checked("previous_c", any_previous_c, {rows, size});
  const Tensor c = on.checked("c", any_c, {rows, size});
  const Tensor grad_h = on.checked("grad_h", any_grad_h, {rows, size});
  cell_backward(on.queue,
                {rows, size, input<void>(gates), input<void>(previous_c), input<void>(c),
                 input<void>(grad_h), on.writable<void>("grad_c", grad_c, {rows, size}),
                 on.writable<void>("grad_gates", grad_gates, gates.sizes()),
                 on.reduced_copy("reduced_grad_gates", reduced_grad_gates, gates.sizes())});
}

void advance_beams_op(const Tensor& any_logits, const Tensor& any_barred, const Tensor& any_ids,
                      int64_t end, const Tensor& any_limits, const Tensor& any_margin,
                      const Tensor& free, const Tensor& steps, const Tensor& best,
                      const Tensor& totals, const Tensor& parents, const Tensor& tokens,
                      const Tensor& history, const Tensor& finals) {
  const Scope on("logits", any_logits);
  const Placement floats = on.floats(), integers = on.integers();
  check_dimensions("logits", any_logits, 3);
  check_dimensions("barred", any_barred, 2);
  check_dimensions("finals", finals, 3);
  const Tensor logits = floats.checked("logits", any_logits, any_logits.sizes());
  const int64_t batch = logits.size(0), places = logits.size(1), columns = logits.size(2);
  constexpr int64_t kMaxColumns = INT32_MAX / kMaxPlaces;
  if (places < 1 || places > kMaxPlaces || columns < 1 || columns > kMaxColumns) {
    refuse("logits must have 1 to ", kMaxPlaces, " places and 1 to ", kMaxColumns, " columns, got ",
           describe(logits.sizes()));
  }
  const int64_t max_steps = finals.size(0);
  const int64_t barred_rows = any_barred.size(0) == 1 ? 1 : batch * places;
  if (max_steps < 1) refuse("finals must have room for a step, got ", describe(finals.sizes()));
  const Tensor barred =
      on.with(ScalarType::Bool).checked("barred", any_barred, {barred_rows, columns});
  const Tensor ids = integers.checked("ids", any_ids, {columns});
  const Tensor limits = integers.checked("limits", any_limits, {batch});
  const Tensor margin = floats.checked("margin", any_margin, {1});
  const int64_t chunks = (columns + kChunk - 1) / kChunk;
  const Tensor normalisers = floats.empty({batch, places, chunks});
  const Tensor peaks = floats.empty({batch, places, chunks});
  advance_beams(on.queue,
                {batch,
                 places,
                 columns,
                 max_steps,
                 end,
                 input<float>(logits),
                 input<bool>(barred),
                 barred_rows == 1 ? 0 : columns,
                 input<int64_t>(ids),
                 input<int64_t>(limits),
                 input<float>(margin),
                 integers.writable<int64_t>("free", free, {batch}),
                 integers.writable<int64_t>("steps", steps, {batch}),
                 floats.writable<float>("best", best, {batch}),
                 floats.writable<float>("totals", totals, {batch, places}),
                 integers.writable<int64_t>("parents", parents, {batch, places}),
                 integers.writable<int64_t>("tokens", tokens, {batch, places}),
                 integers.writable<int64_t>("history", history, {max_steps, batch, places, 2}),
                 floats.writable<float>("finals", finals, {max_steps, batch, places}),
                 chunks,
                 output<float>(normalisers),
                 output<float>(peaks)});
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cuda, m) {
  for (const char* schema : kSharedSchemas) m.def(schema);
  m.def(
      "lstm_cell(Tensor(a!) gates, Tensor previous_c, Tensor(b!) h, Tensor(c!) c, "
      "Tensor(d!)? reduced_h=None) -> ()");
  m.def(
      "lstm_cell_backward(Tensor gates, Tensor previous_c, Tensor c, Tensor grad_h, "
      "Tensor(a!) grad_c, Tensor(b!) grad_gates, Tensor(c!)? reduced_grad_gates=None) -> ()");
  m.def(
      "advance_beams(Tensor logits, Tensor barred, Tensor ids, int end, Tensor limits, "
      "Tensor margin, Tensor(a!) free, Tensor(b!) steps, Tensor(c!) best, Tensor(d!) totals, "
      "Tensor(e!) parents, Tensor(f!) tokens, Tensor(g!) history, Tensor(h!) finals) -> ()");
}

COVER_FAST_DEVICE_IMPL(cover_fast_cuda, m) {
  m.impl("conv_layer", TORCH_BOX(&conv_layer));
  m.impl("conv_layer.bare", TORCH_BOX(&conv_layer));
  m.impl("conv_layer_backward", TORCH_BOX(&conv_layer_backward));
  m.impl("additive_attention", TORCH_BOX(&additive_attention));
  m.impl("additive_attention_backward", TORCH_BOX(&additive_attention_backward));
  m.impl("additive_scores", TORCH_BOX(&additive_scores));
  m.impl("additive_scores_backward", TORCH_BOX(&additive_scores_backward));
  m.impl("lstm_cell", TORCH_BOX(&lstm_cell));
  m.impl("lstm_cell_backward", TORCH_BOX(&lstm_cell_backward));
  m.impl("advance_beams", TORCH_BOX(&advance_beams_op));
}

}  // namespace cover_fast::cuda

#include "layers/recurrence.h"

#include <cmath>
#include <numeric>

#include "kernels/sharing.h"

namespace cover_fast::cpu {
namespace {

// The input's product is taken for about this many rows at once: enough to repay reading its
// weights, and few enough for the sums to stay in the cache. Memory does not grow with the length.
constexpr int64_t kChunkRows = 96;
// Up to this many rows, a product's time goes into reading its weights.
constexpr int64_t kFewRows = 12;
// A step that costs less than this is not worth a barrier.
constexpr int64_t kSmallStep = 1 << 16;

// One scale for a row of int8 drops more of its small values the larger its largest is. So for a
// row that `is_large`, what the rounding has dropped takes a product of its own.
void add_fine_part(const Packed& weights, const float* row, int64_t begin, int64_t end,
                   float* sums) {
  const int64_t depth = weights.depth, words = weights.input_words();
  if (!weights.gemm->input_levels || !is_large(row, depth)) return;
  float most = 0;
  for (int64_t k = 0; k < depth; ++k) most = std::max(most, std::abs(row[k]));
  const float inverse = weights.gemm->input_levels / most;
  const Scratch fine(depth), inputs(2 * words), products(2 * weights.outputs);
  for (int64_t k = 0; k < depth; ++k) {
    fine.data()[k] = row[k] - std::nearbyint(double(row[k]) * inverse) / inverse;
  }
  weights.gemm->encode_input(fine.data(), depth, inputs.data());
  // A row of zeros gives the bias, which the sums have already.
  std::fill_n(fine.data(), depth, 0);
  weights.gemm->encode_input(fine.data(), depth, inputs.data() + words);
  weights.multiply(inputs.data(), 2, begin, end, {products.data(), weights.outputs});
  const float *with_bias = products.data(), *bias = with_bias + weights.outputs;
  for (int64_t j = begin * kWidestPanel; j < std::min(end * kWidestPanel, weights.outputs); ++j) {
    sums[j] += with_bias[j] - bias[j];
  }
}

// Some sequences on their way through one direction. Whatever threads the caller has left share the
// units of each step, and each keeps its own from step to step.
class Pass {
 public:
  // `members` stand longest first, so those that still run are always the first.
  Pass(const Recurrence& layer, int64_t direction, std::vector<int64_t> members)
      : layer_(layer),
        direction_(direction),
        input_(layer.directions[direction].input),
        hidden_(layer.directions[direction].hidden),
        hidden_bias_(layer.directions[direction].hidden_bias),
        states_(layer.directions[direction].states),
        members_(std::move(members)),
        size_(hidden_.depth),
        order_{layer.cell.shape.gates, size_},
        stride_(round_up(hidden_.outputs, kWidestVector) + kWidestVector),
        hidden_sums_(hidden_bias_ ? members_.size() * stride_ : 0),
        encoded_(std::min(thread_count(), order_.groups()) == 1 ? encoded_words() : 0) {}

  void run() const {
    const int64_t most_rows = std::max<int64_t>(kChunkRows, members_.size());
    const Scratch sums(std::min(most_rows, length(0) * int64_t(members_.size())) * stride_);
    std::vector<int64_t> rows;
    for (int64_t first = 0, last = 0; first < length(0); first = last) {
      rows.clear();
      for (; last < length(0) && int64_t(rows.size()) + running(last) <= most_rows; ++last) {
        for (int64_t i = 0, count = running(last); i < count; ++i) rows.push_back(row(i, last));
      }
      add_inputs(rows, sums.data());
      float* next = sums.data();
      for (int64_t step = first; step < last; ++step) {
        layer_.poll();
        const int64_t count = running(step);
        advance(step, count, next);
        next += count * stride_;
      }
    }
    for (int64_t i = 0, count = running(0); i < count; ++i) {
      std::copy_n(output(i, length(i) - 1), size_, state(states_.h, i));
    }
  }

 private:
  int64_t length(int64_t i) const { return layer_.sequences.lengths[members_[i]]; }

  int64_t running(int64_t step) const {
    const auto goes_on = [&](int64_t member) { return layer_.sequences.lengths[member] > step; };
    return std::partition_point(members_.begin(), members_.end(), goes_on) - members_.begin();
  }

  // Steps are counted in the direction of the pass.
  int64_t row(int64_t i, int64_t step) const {
    return layer_.sequences.row(members_[i], direction_ ? length(i) - 1 - step : step);
  }

  float* output(int64_t i, int64_t step) const {
    return layer_.y + (row(i, step) * layer_.directions.size() + direction_) * size_;
  }

  float* state(float* all, int64_t i) const { return all + members_[i] * states_.stride; }

  const float* previous_h(int64_t i, int64_t step) const {
    return step ? output(i, step - 1) : state(states_.h, i);
  }

  int64_t encoded_words() const { return members_.size() * hidden_.input_words(); }

  // Several rows are scaled before the first is read back, which would wait for its stores.
  void encode_inputs(const int64_t* rows, int64_t count, Word* out) const {
    constexpr int64_t kAhead = 8;
    const int64_t depth = input_.depth, stride = round_up(depth, kWidestVector);
    const Scratch scaled(layer_.x_scales ? kAhead * stride : 0);
    for (int64_t first = 0; first < count; first += kAhead) {
      const int64_t taken = std::min(kAhead, count - first);
      const float* inputs[kAhead];
      for (int64_t i = 0; i < taken; ++i) {
        const float* x = inputs[i] = layer_.x + rows[first + i] * depth;
        if (!layer_.x_scales) continue;
        inputs[i] = scaled.data() + i * stride;
        std::transform(x, x + depth, layer_.x_scales, scaled.data() + i * stride,
                       std::multiplies<>());
      }
      for (int64_t i = 0; i < taken; ++i, out += input_.input_words()) {
        input_.gemm->encode_input(inputs[i], depth, out);
      }
    }
  }

  // Starts the sums of these rows with the input's part.
  void add_inputs(const std::vector<int64_t>& rows, float* sums) const {
    const int64_t count = rows.size(), gates = hidden_.outputs;
    if (!layer_.x) {
      parallel_for(hidden_.blocks(), count * kWidestPanel, [&](int64_t begin, int64_t end) {
        for (int64_t i = 0; i < count; ++i) {
          const float* given = layer_.given_sums(rows[i]) + direction_ * gates;
          std::copy(given + begin * kWidestPanel, given + std::min(end * kWidestPanel, gates),
                    sums + i * stride_ + begin * kWidestPanel);
        }
      });
      return;
    }
    const int64_t depth = input_.depth, words = input_.input_words();
    const Scratch inputs(count * words);
    parallel_for(count, depth, [&](int64_t begin, int64_t end) {
      encode_inputs(&rows[begin], end - begin, inputs.data() + begin * words);
    });
    parallel_for(input_.blocks(), input_.block_cost(count), [&](int64_t begin, int64_t end) {
      input_.multiply(inputs.data(), count, begin, end, {sums, stride_});
      for (int64_t i = 0; states_.large && i < count; ++i) {
        add_fine_part(input_, layer_.x + rows[i] * depth, begin, end, sums + i * stride_);
      }
    });
  }

  void advance(int64_t step, int64_t count, float* sums) const {
    const int64_t group_blocks = order_.group_columns() / kWidestPanel;
    const auto take = [&](int64_t begin, int64_t end, Word* encoded) {
      const int64_t unit = begin * order_.group_units(), column = unit * order_.gates;
      const int64_t units = std::min(end * order_.group_units(), size_) - unit;
      float* hidden = hidden_bias_ ? hidden_sums_.data() : sums;
      for (int64_t i = 0; hidden_bias_ && i < count; ++i) {
        std::copy_n(hidden_bias_ + column, units * order_.gates, hidden + i * stride_ + column);
      }
      if (step > 0 || !states_.zero) {
        const int64_t last_block = std::min(end * group_blocks, hidden_.blocks());
        add_hidden(step, count, begin * group_blocks, last_block, encoded, hidden);
      }
      for (int64_t i = 0; i < count; ++i) {
        const int64_t at = i * stride_ + column;
        float* c = states_.c ? state(states_.c, i) + unit : nullptr;
        layer_.cell.advance(
            {units, sums + at, hidden + at, previous_h(i, step) + unit, output(i, step) + unit, c});
      }
    };
    if (encoded_.data()) return take(0, order_.groups(), encoded_.data());
    // Each thread encodes h for itself, which is quicker than a second barrier.
    parallel_for(
        order_.groups(), group_blocks * hidden_.block_cost(count),
        [&](int64_t begin, int64_t end) { take(begin, end, Scratch(encoded_words()).data()); });
  }

  // For the blocks from `begin` to `end`.
  void add_hidden(int64_t step, int64_t count, int64_t begin, int64_t end, Word* encoded,
                  float* sums) const {
    const int64_t words = hidden_.input_words(), blocks = end - begin;
    for (int64_t i = 0; i < count; ++i) {
      hidden_.gemm->encode_input(previous_h(i, step), size_, encoded + i * words);
      if (states_.large)
        add_fine_part(hidden_, previous_h(i, step), begin, end, sums + i * stride_);
    }
    // Where the weights outgrow a cache, odd steps start with those that were read last.
    const bool streams =
        step % 2 && count <= kFewRows && blocks * hidden_.block_words() > kOwnCacheWords;
    if (!streams) return hidden_.multiply(encoded, count, begin, end, {sums, stride_, true});
    const int64_t pieces = std::min<int64_t>(blocks, 32);
    for (int64_t piece = pieces; piece > 0; --piece) {
      hidden_.multiply(encoded, count, begin + blocks * (piece - 1) / pieces,
                       begin + blocks * piece / pieces, {sums, stride_, true});
    }
  }

  const Recurrence& layer_;
  const int64_t direction_;
  const Packed &input_, &hidden_;
  const float* const hidden_bias_;
  const States& states_;
  const std::vector<int64_t> members_;
  const int64_t size_;
  const GateOrder order_;
  const int64_t stride_;       // which keeps rows of sums off each other's cache sets
  const Scratch hidden_sums_;  // if the cell splits its products
  const Scratch encoded_;      // for h, if no other thread can share a step
};

}  // namespace

Affine by_group(const Affine& layer, int64_t gates) {
  const GateOrder order{gates, layer.outputs / gates};
  const auto read = [read = layer.read, order](int64_t row, int64_t first, int64_t count,
                                               float* out) {
    read(order.row_at(row), first, count, out);
  };
  Floats bias(layer.bias.size());
  for (size_t row = 0; row < bias.size(); ++row) bias[row] = layer.bias[order.row_at(row)];
  return {layer.outputs, layer.depth, read, bias};
}

bool is_large(const float* values, int64_t count) {
  constexpr float kBeyondRounding = 1.001f;
  int32_t found = 0;  // no early exit, so that the loop is vectorised
  for (int64_t k = 0; k < count; ++k) found |= std::abs(values[k]) > kBeyondRounding;
  return found;
}

// Passes that have a thread each never wait for one another. That is best if there is one for every
// thread, or if steps are too small to share.
void Recurrence::run() const {
  if (sequences.count() == 0) return;
  std::vector<int64_t> order(sequences.count());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return sequences.lengths[a] > sequences.lengths[b]; });

  const Packed& hidden = directions[0].hidden;
  const int64_t threads = thread_count(), ways = directions.size();
  const int64_t longest = sequences.lengths[order[0]];
  const int64_t rows = std::reduce(sequences.lengths.begin(), sequences.lengths.end());
  const int64_t groups = sequence_groups(hidden.words(), rows, longest, threads / ways);
  const int64_t step_cost = hidden.blocks() * hidden.block_cost(sequences.count());
  const int64_t passes = ways * groups;
  if (passes == 1 || (passes < threads && step_cost >= passes * kSmallStep)) {
    for (int64_t direction = 0; direction < ways; ++direction) Pass(*this, direction, order).run();
    return;
  }
  const int64_t pass_cost = step_cost * longest / groups;
  parallel_for(passes, pass_cost, [&](int64_t begin, int64_t end) {
    for (int64_t pass = begin; pass < end; ++pass) {
      std::vector<int64_t> members;
      for (size_t i = pass / ways; i < order.size(); i += groups) members.push_back(order[i]);
      Pass(*this, pass % ways, std::move(members)).run();
    }
  });
}

}  // namespace cover_fast::cpu

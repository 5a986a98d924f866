#include "layers/recurrence.h"

#include <cmath>
#include <numeric>

namespace cover_fast::cpu {
namespace {

// The input's product is taken for about this many rows at once: enough to repay reading its
// weights, and few enough for the sums to stay in the cache. Memory does not grow with the length.
constexpr int64_t kChunkRows = 96;
// Weights of up to this many words stay in one core's cache from step to step.
constexpr int64_t kCachedWords = 3 << 16;
// Those of up to this many stay in the cache that the cores share.
constexpr int64_t kSharedWords = 1 << 20;
// Up to this many rows, a product's time goes into reading its weights.
constexpr int64_t kFewRows = 12;
// A step that costs less than this is not worth a barrier.
constexpr int64_t kSmallStep = 1 << 16;

// Some sequences on their way through one direction. Whatever threads the caller has left share the
// blocks of each step, and each keeps its own from step to step.
class Pass {
 public:
  // `members` stand longest first, so those that still run are always the first.
  Pass(const Recurrence& layer, int64_t direction, std::vector<int64_t> members)
      : layer_(layer),
        direction_(direction),
        input_(layer.directions[direction].input),
        hidden_(layer.directions[direction].hidden),
        states_(layer.directions[direction].states),
        members_(std::move(members)),
        size_(hidden_.depth),
        stride_(hidden_.outputs + kWidestVector) {}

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
        advance(step, next);
        next += running(step) * stride_;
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

  // Starts the sums of these rows with the input's part.
  void add_inputs(const std::vector<int64_t>& rows, float* sums) const {
    const int64_t count = rows.size(), gates = hidden_.outputs;
    if (!layer_.x) {
      parallel_for(hidden_.blocks(), count * kWidestPanel, [&](int64_t begin, int64_t end) {
        for (int64_t i = 0; i < count; ++i) {
          const float* given = layer_.given_sums(rows[i]) + direction_ * gates;
          std::copy(given + begin * kWidestPanel, given + end * kWidestPanel,
                    sums + i * stride_ + begin * kWidestPanel);
        }
      });
      return;
    }
    const int64_t depth = input_.depth, words = input_.input_words();
    const Scratch inputs(count * words);
    parallel_for(count, depth, [&](int64_t begin, int64_t end) {
      const Scratch scaled(layer_.x_scales ? depth : 0);
      for (int64_t i = begin; i < end; ++i) {
        const float* x = layer_.x + rows[i] * depth;
        if (layer_.x_scales) {
          std::transform(x, x + depth, layer_.x_scales, scaled.data(), std::multiplies<>());
          x = scaled.data();
        }
        input_.products->encode_input(x, depth, inputs.data() + i * words);
      }
    });
    parallel_for(input_.blocks(), input_.block_cost(count), [&](int64_t begin, int64_t end) {
      input_.multiply(inputs.data(), count, begin, end, {sums, stride_});
    });
  }

  void advance(int64_t step, float* sums) const {
    const int64_t count = running(step);
    parallel_for(hidden_.blocks(), hidden_.block_cost(count), [&](int64_t begin, int64_t end) {
      if (step > 0 || !states_.zero) add_hidden(step, count, begin, end, sums);
      const int64_t unit = begin * kUnits, units = std::min(end * kUnits, size_) - unit;
      for (int64_t i = 0; i < count; ++i) {
        layer_.kernels.advance_blocks(sums + i * stride_ + begin * kWidestPanel, units,
                                      state(states_.c, i) + unit, output(i, step) + unit);
      }
    });
  }

  // Each thread encodes h for itself, which is quicker than a second barrier.
  void add_hidden(int64_t step, int64_t count, int64_t begin, int64_t end, float* sums) const {
    const int64_t words = hidden_.input_words(), blocks = end - begin;
    const Scratch inputs(members_.size() * words);
    for (int64_t i = 0; i < count; ++i) {
      const float* h = step ? output(i, step - 1) : state(states_.h, i);
      hidden_.products->encode_input(h, size_, inputs.data() + i * words);
    }
    if (step == 0 && hidden_.products->input_levels) add_fine_parts(count, begin, end, sums);
    // Where the weights outgrow a cache, odd steps start with those that were read last.
    const bool streams = count <= kFewRows && blocks * hidden_.block_words() > kCachedWords;
    const int64_t pieces = streams && step % 2 ? std::min<int64_t>(blocks, 32) : 1;
    for (int64_t piece = pieces; piece > 0; --piece) {
      hidden_.multiply(inputs.data(), count, begin + blocks * (piece - 1) / pieces,
                       begin + blocks * piece / pieces, {sums, stride_, true});
    }
  }

  // An LSTM's own h lies within -1 and 1, but a caller's first one need not, and the error of its
  // rounding grows with it. So what that rounding drops takes a product of its own.
  void add_fine_parts(int64_t count, int64_t begin, int64_t end, float* sums) const {
    for (int64_t i = 0; i < count; ++i) {
      const float* h = state(states_.h, i);
      int32_t is_large = 0;
      for (int64_t k = 0; k < size_; ++k) is_large |= std::abs(h[k]) > 1;
      if (!is_large) continue;
      float most = 0;
      for (int64_t k = 0; k < size_; ++k) most = std::max(most, std::abs(h[k]));
      const float inverse = hidden_.products->input_levels / most;
      const Scratch fine(size_), input(hidden_.input_words());
      for (int64_t k = 0; k < size_; ++k) {
        fine.data()[k] = h[k] - std::nearbyint(double(h[k]) * inverse) / inverse;
      }
      hidden_.products->encode_input(fine.data(), size_, input.data());
      hidden_.multiply(input.data(), 1, begin, end, {sums + i * stride_, stride_, true});
    }
  }

  const Recurrence& layer_;
  const int64_t direction_;
  const Packed &input_, &hidden_;
  const States& states_;
  const std::vector<int64_t> members_;
  const int64_t size_, stride_;  // the latter keeps rows of sums off each other's cache sets
};

// Every group reads all the weights at every step. That is free from a core's own cache, and from
// the shared one it hides behind the products of enough rows.
int64_t most_groups(const Packed& hidden, const Sequences& sequences, int64_t longest) {
  if (hidden.words() <= kCachedWords) return sequences.count();
  if (hidden.words() > kSharedWords || longest == 0) return 1;
  const int64_t rows = std::reduce(sequences.lengths.begin(), sequences.lengths.end());
  return std::max<int64_t>(rows / longest / kFewRows, 1);
}

}  // namespace

int64_t gate_row(int64_t row, int64_t size) {
  const int64_t gate = row % kWidestPanel / kUnits;
  const int64_t unit = row / kWidestPanel * kUnits + row % kUnits;
  return unit < size ? gate * size + unit : -1;
}

Affine by_block(const Affine& gates) {
  const int64_t size = gates.outputs / 4;
  const auto read = [read = gates.read, size](int64_t row, int64_t first, int64_t count,
                                              float* out) {
    const int64_t from = gate_row(row, size);
    if (from < 0) {
      std::fill_n(out, count, 0);
    } else {
      read(from, first, count, out);
    }
  };
  Floats bias(gates.bias.empty() ? 0 : gate_count(size));
  for (size_t row = 0; row < bias.size(); ++row) {
    if (const int64_t from = gate_row(row, size); from >= 0) bias[row] = gates.bias[from];
  }
  return {gate_count(size), gates.depth, read, bias};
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
  const int64_t groups =
      std::clamp<int64_t>(threads / ways, 1, most_groups(hidden, sequences, longest));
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

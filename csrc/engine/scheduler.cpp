#include "engine/scheduler.h"

#include <numeric>

namespace cover_fast::cpu::engine {
namespace {

constexpr int64_t kSmallStep = 8'000'000;  // weights, roughly counted
// A small model is fastest while a batch's activations stay in the core's own cache.
constexpr int64_t kSmallRows = 160;
// The most that a call of each lane puts into a batch.
constexpr Load kLight{128, 512}, kMedium{512, 4096};

// The places of the call's sentences, the longest last.
std::vector<int64_t> by_length(const Call& call) {
  std::vector<int64_t> order(call.requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return call.requests[a].source.size() < call.requests[b].source.size();
  });
  return order;
}

}  // namespace

bool are_small(const Models& models) {
  return std::all_of(models.begin(), models.end(), [](const auto& model) {
    const Config& c = model->config;
    return (8 * c.decoder_layers * c.hidden + c.target_vocabulary) * c.hidden <= kSmallStep;
  });
}

Scheduler::Scheduler(Models models, bool is_small)
    : models_(std::move(models)), is_small_(is_small) {}

// A small model has a batch for each thread, so its steps need no barriers. A large one has a
// single batch, whose products the threads split, so that its weights are read once a step.
void Scheduler::run(const std::shared_ptr<Call>& call, int64_t threads, const Poll& poll) {
  const int64_t count = call->requests.size();
  if (!count) return;
  if (is_small_) {
    const int64_t in_cache = ceil_div(kSmallRows, call->options.beam_size);
    call->batch_size = std::min({call->batch_size, ceil_div(count, threads), in_cache});
  }
  call->results.resize(count);
  call->unfinished = count;
  call->waiting = by_length(*call);
  lane_for(*call).run(call, {threads, is_small_ ? threads : 1}, poll);
}

// By the call's first batch, which has its longest sentences.
Lane& Scheduler::lane_for(const Call& call) {
  const int64_t count = call.waiting.size();
  Load load;
  for (int64_t i = count - std::min(count, call.batch_size); i < count; ++i) {
    load.add(call.options, call.requests[call.waiting[i]]);
  }
  if (load.is_within(kLight)) return light_;
  return load.is_within(kMedium) ? medium_ : heavy_;
}

}  // namespace cover_fast::cpu::engine

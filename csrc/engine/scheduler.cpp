#include "engine/scheduler.h"

#include <numeric>
#include <thread>

namespace cover_fast::cpu::engine {
namespace {

constexpr int64_t kSmallStep = 8'000'000;  // weights, roughly counted
// A small model is fastest while a batch's activations stay in the core's own cache.
constexpr int64_t kSmallRows = 160;

// Stops the encoder of a driver whose call has failed.
struct Leave {};

}  // namespace

struct Scheduler::Driver {
  Call& call;
  int64_t threads, batches;  // how many the call may use, and how many it drives at once
  bool is_caller;            // or a worker that helps it
  Poll poll;
};

bool are_small(const Models& models) {
  return std::all_of(models.begin(), models.end(), [](const auto& model) {
    const Config& c = model->config;
    return (8 * c.decoder_layers * c.hidden + c.target_vocabulary) * c.hidden <= kSmallStep;
  });
}

void Scheduler::run(const std::shared_ptr<Call>& call, int64_t threads, const Poll& poll) {
  const int64_t count = call->requests.size();
  if (!count) return;
  const int64_t batches = is_small_ ? std::min(threads, count) : 1;
  if (is_small_) {
    const int64_t in_cache = ceil_div(kSmallRows, call->options.beam_size);
    call->batch_size = std::min({call->batch_size, ceil_div(count, batches), in_cache});
  }
  call->results.resize(count), call->waiting.resize(count);
  call->unfinished = count;
  std::iota(call->waiting.begin(), call->waiting.end(), 0);
  std::sort(call->waiting.begin(), call->waiting.end(), [&](int64_t a, int64_t b) {
    return call->requests[a].source.size() < call->requests[b].source.size();
  });

  const auto caller = std::this_thread::get_id();
  const Poll guarded = [&] {
    try {
      if (std::this_thread::get_id() == caller) poll();
    } catch (...) {
      const Lock lock(mutex_);
      end(*call, std::current_exception());
    }
  };
  Lock lock(mutex_);
  queue_.push_back(call);
  lock.unlock();
  std::exception_ptr error;
  try {
    const Threads helpers(batches);
    for_each(batches, INT32_MAX, [&](int64_t i) { serve({*call, threads, batches, !i, guarded}); });
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  if (error) end(*call, error);
  if (call->error) std::rethrow_exception(std::exchange(call->error, nullptr));
}

void Scheduler::serve(const Driver& driver) {
  Lock lock(mutex_);
  while (!driver.call.over && (driver.is_caller || !driver.call.waiting.empty())) {
    if (auto batch = take_batch(is_small_ ? driver.threads : 1)) {
      ++drivers_;
      drive(driver, *batch, lock);
      --drivers_;
      if (!batch->empty() || !batch->is_large()) idle_.push_back(std::move(batch));
      changed_.notify_all();
    } else {
      changed_.wait_for(lock, std::chrono::milliseconds(50));
      lock.unlock(), driver.poll(), lock.lock();
    }
  }
}

// One that was left half done comes first. Null if there is no work, or `most` are being driven.
std::unique_ptr<Batch> Scheduler::take_batch(int64_t most) {
  auto found = std::find_if(idle_.begin(), idle_.end(), [](auto& b) { return !b->empty(); });
  if (found == idle_.end()) {
    if (queue_.empty() || drivers_ >= most) return nullptr;
    if (idle_.empty()) return std::make_unique<Batch>(models_);
    --found;
  }
  auto batch = std::move(*found);
  idle_.erase(found);
  return batch;
}

// Until the driver's call is over or the batch is empty. The lock is let go for each step.
void Scheduler::drive(const Driver& driver, Batch& batch, Lock& lock) {
  Threads threads(1);
  const Poll poll = [&] {
    driver.poll();
    if (driver.call.over) throw Leave{};
  };
  for (batch.drop_abandoned(); !driver.call.over; batch.drop_abandoned()) {
    std::vector<Outcome> outcomes;
    try {
      refill(batch);
      if (batch.empty()) return;
      threads.count = std::max<int64_t>(driver.threads / std::max(drivers_, driver.batches), 1);
      lock.unlock();
      poll();
      batch.encode(poll);
      outcomes = batch.step();
    } catch (const Leave&) {
    } catch (...) {
      outcomes = batch.fail(std::current_exception());
    }
    if (!lock) lock.lock();
    for (Outcome& outcome : outcomes) record(outcome);
  }
}

void Scheduler::refill(Batch& batch) {
  for (auto turns = queue_.size(); turns > 0; --turns) {
    const std::shared_ptr<Call> call = queue_.front();
    int64_t room = call->batch_size - batch.count(*call);
    // The encoder is slow on a few sentences, so they wait until many can join together.
    if (room < std::min<int64_t>(call->waiting.size(), ceil_div(call->batch_size, 2))) room = 0;
    for (bool is_first = true; room > 0 && !call->waiting.empty(); --room, is_first = false) {
      if (!batch.add({call, call->waiting.back()})) {
        if (is_first) return;  // it keeps its turn, or smaller sentences could pass it for ever
        break;
      }
      call->waiting.pop_back();
    }
    queue_.pop_front();
    if (!call->waiting.empty()) queue_.push_back(call);
  }
}

void Scheduler::record(Outcome& outcome) {
  Call& call = *outcome.job.call;
  if (call.over) return;
  call.results[outcome.job.index] = std::move(outcome.hypotheses);
  if (outcome.error || --call.unfinished == 0) end(call, outcome.error);
}

void Scheduler::end(Call& call, std::exception_ptr error) {
  if (error && !call.error) call.error = error;
  call.over = true;
  queue_.remove_if([&](const auto& queued) { return queued.get() == &call; });
  changed_.notify_all();
}

}  // namespace cover_fast::cpu::engine

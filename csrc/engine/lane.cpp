#include "engine/lane.h"

#include <thread>

namespace cover_fast::cpu::engine {
namespace {

// Stops the encoder of a driver whose call has failed.
struct Leave {};

}  // namespace

struct Lane::Driver {
  Call& call;
  Allowance allowance;
  int64_t team;    // how many drivers the call has
  bool is_caller;  // or a worker that helps it
  Poll poll;
};

void Lane::run(const std::shared_ptr<Call>& call, Allowance allowance, const Poll& poll) {
  const int64_t team = std::min<int64_t>(allowance.batches, call->requests.size());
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
    const Threads helpers(team);
    for_each(team, INT32_MAX, [&](int64_t i) { serve({*call, allowance, team, i == 0, guarded}); });
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  if (error) end(*call, error);
  if (call->error) std::rethrow_exception(std::exchange(call->error, nullptr));
}

void Lane::serve(const Driver& driver) {
  Lock lock(mutex_);
  while (!driver.call.over && (driver.is_caller || !driver.call.waiting.empty())) {
    if (auto batch = take_batch(driver.allowance.batches)) {
      ++drivers_;
      drive(driver, *batch, lock);
      --drivers_;
      if (!batch->empty() || !batch->is_large()) idle_.push_back(std::move(batch));
      changed_.notify_all();
    } else {
      changed_.wait_for(lock, std::chrono::milliseconds(50));
      lock.unlock();
      driver.poll();
      lock.lock();
    }
  }
}

// One that was left half done comes first. Null if there is no work, or `most` are being driven.
std::unique_ptr<Batch> Lane::take_batch(int64_t most) {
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
void Lane::drive(const Driver& driver, Batch& batch, Lock& lock) {
  Threads threads(1);
  lock.unlock();
  Turn turn(turns_, driver.allowance.batches);
  lock.lock();
  const Poll poll = [&] {
    turn.give_way();
    driver.poll();
    if (driver.call.over) throw Leave{};
  };
  for (batch.drop_abandoned(); !driver.call.over; batch.drop_abandoned()) {
    std::vector<Outcome> outcomes;
    try {
      refill(batch);
      if (batch.empty()) return;
      lock.unlock();
      poll();
      const int64_t sharing = std::max(turns_.running(), driver.team);
      threads.count = std::max<int64_t>(driver.allowance.threads / sharing, 1);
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

void Lane::refill(Batch& batch) {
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

void Lane::record(Outcome& outcome) {
  Call& call = *outcome.job.call;
  if (call.over) return;
  call.results[outcome.job.index] = std::move(outcome.hypotheses);
  if (outcome.error || --call.unfinished == 0) end(call, outcome.error);
}

void Lane::end(Call& call, std::exception_ptr error) {
  if (error && !call.error) call.error = error;
  call.over = true;
  queue_.remove_if([&](const auto& queued) { return queued.get() == &call; });
  changed_.notify_all();
}

}  // namespace cover_fast::cpu::engine

// Shares the sentences of all callers out among batches, and the batches among threads.
//
// A small model has a batch for each thread, so its steps need no barriers. A large one has a
// single batch, whose products the threads split, so that its weights are read once a step.
//
// No thread belongs to the scheduler. A caller drives a batch, with whatever sentences are waiting,
// until its own are done. It then leaves the batch as it stands to a caller that still waits.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "engine/batch.h"

namespace cover_fast::cpu::engine {

// Whether each thread can read all the weights of a decoder step from the cache.
bool are_small(const Models& models);

class Scheduler {
 public:
  Scheduler(Models models, bool is_small) : models_(std::move(models)), is_small_(is_small) {}

  // Fills in the call's results. If `poll` throws or a sentence fails, the call is given up and
  // the error is thrown here. Other calls go on. `poll` runs on the caller's thread alone.
  void run(const std::shared_ptr<Call>& call, int64_t threads, const Poll& poll);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Driver;

  void serve(const Driver& driver);
  void drive(const Driver& driver, Batch& batch, Lock& lock);
  std::unique_ptr<Batch> take_batch(int64_t most);
  void refill(Batch& batch);
  void record(Outcome& outcome);
  void end(Call& call, std::exception_ptr error);

  const Models models_;
  const bool is_small_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Call>> queue_;    // calls with waiting sentences, taking turns
  std::vector<std::unique_ptr<Batch>> idle_;  // batches without a driver, empty or not
  int64_t drivers_ = 0;
};

}  // namespace cover_fast::cpu::engine

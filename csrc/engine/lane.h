// Shares the sentences of several calls out among batches, and the batches among threads.
//
// No thread belongs to a lane. A caller drives a batch, with whatever sentences are waiting, until
// its own are done. It then leaves the batch as it stands to a caller that still waits.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "engine/batch.h"
#include "engine/turns.h"

namespace cover_fast::cpu::engine {

// How many threads may run, and how many batches they may drive at once.
struct Allowance {
  int64_t threads, batches;
};

class Lane {
 public:
  Lane(const Models& models, Turns& turns) : models_(models), turns_(turns) {}

  // As `Scheduler::run`, for a call whose sentences are waiting.
  void run(const std::shared_ptr<Call>& call, Allowance allowance, const Poll& poll);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Driver;

  void serve(const Driver& driver);
  void drive(const Driver& driver, Batch& batch, Lock& lock);
  std::unique_ptr<Batch> take_batch(int64_t most);
  void refill(Batch& batch);
  void record(Outcome& outcome);
  void end(Call& call, std::exception_ptr error);

  const Models& models_;
  Turns& turns_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Call>> queue_;    // calls with waiting sentences, taking turns
  std::vector<std::unique_ptr<Batch>> idle_;  // batches without a driver, empty or not
  int64_t drivers_ = 0;
};

}  // namespace cover_fast::cpu::engine

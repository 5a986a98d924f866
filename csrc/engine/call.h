// One call from Python: its sentences, and their results as they come.
#pragma once

#include <atomic>
#include <exception>

#include "engine/request.h"

namespace cover_fast::cpu::engine {

struct Call {
  Options options;
  std::vector<Request> requests;
  int64_t batch_size;  // the most of its sentences in one batch

  // The scheduler's, under its lock.
  std::vector<int64_t> waiting;  // sentences that no batch has taken, the longest last
  int64_t unfinished = 0;
  std::vector<std::vector<Hypothesis>> results;
  std::exception_ptr error;
  std::atomic<bool> over{false};  // finished or failed
};

// One sentence of a call.
struct Job {
  std::shared_ptr<Call> call;
  int64_t index;

  const Request& request() const { return call->requests[index]; }
};

}  // namespace cover_fast::cpu::engine

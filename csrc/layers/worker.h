// A thread that takes parts of another's work, each within a fraction of a microsecond.
//
// After a task it spins for a moment, and then it sleeps. A task is offered, not assigned. If the
// worker is asleep or has lost its core, the caller takes the task back and runs it, so a busy
// machine costs no more than the lost parallelism.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>

namespace cover_fast::cpu {

struct Task {
  void (*run)(int64_t, int64_t, const void*);
  const void* body;
  int64_t begin, end;

  std::exception_ptr operator()() const noexcept;
};

class alignas(128) Worker {
 public:
  // The worker's own thread stays in here until it is dismissed.
  void serve();

  void offer(const Task& task);
  std::exception_ptr finish();
  void dismiss();

 private:
  enum State { kIdle, kOffered, kRunning, kDismissed };

  bool take(State next);
  void announce(State next);

  std::atomic<State> state_{kIdle};
  std::atomic<bool> asleep_{false};
  Task task_{};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable alarm_;
};

// Runs a task from 0 on in `parts` parts, the first on this thread, and returns the first error. A
// part always goes to the same worker, whose cache may still hold its data.
std::exception_ptr share(const Task& whole, int64_t parts, Worker* const* workers);

}  // namespace cover_fast::cpu

#include "layers/worker.h"

#include <chrono>
#include <thread>
#include <utility>

namespace cover_fast::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the gap between one call from Python and the next.
constexpr auto kSpin = std::chrono::microseconds(300);

// Returns whether ready() came true within kSpin.
template <class Ready>
bool spin_until(const Ready& ready) {
  for (Clock::time_point deadline{};; std::this_thread::yield()) {
    for (int i = 0; i < 512; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
    }
    if (deadline == Clock::time_point{}) deadline = Clock::now() + kSpin;
    if (Clock::now() > deadline) return false;
  }
}

}  // namespace

std::exception_ptr Task::operator()() const noexcept {
  try {
    run(begin, end, body);
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

void Worker::serve() {
  while (state_ != kDismissed) {
    if (!spin_until([&] { return state_ != kIdle; })) {
      std::unique_lock lock(mutex_);
      asleep_ = true;
      alarm_.wait(lock, [&] { return !asleep_ || state_ != kIdle; });
      asleep_ = false;
    } else if (take(kRunning)) {
      error_ = task_();
      state_.store(kIdle, std::memory_order_release);
    }
  }
}

void Worker::offer(const Task& task) {
  task_ = task;
  announce(kOffered);
}

std::exception_ptr Worker::finish() {
  if (take(kIdle)) return task_();
  while (!spin_until([&] { return state_ == kIdle; })) std::this_thread::sleep_for(kSpin / 4);
  return error_ ? std::exchange(error_, nullptr) : nullptr;
}

void Worker::dismiss() { announce(kDismissed); }

bool Worker::take(State next) {
  State expected = kOffered;
  return state_ == kOffered && state_.compare_exchange_strong(expected, next);
}

void Worker::announce(State next) {
  state_ = next;
  if (asleep_) {
    const std::lock_guard lock(mutex_);
    asleep_ = false;
    alarm_.notify_one();
  }
}

std::exception_ptr share(const Task& whole, int64_t parts, Worker* const* workers) {
  const auto part = [&](int64_t i) {
    return Task{whole.run, whole.body, whole.end * i / parts, whole.end * (i + 1) / parts};
  };
  for (int64_t i = 1; i < parts; ++i) workers[i - 1]->offer(part(i));
  std::exception_ptr error = part(0)();
  for (int64_t i = 1; i < parts; ++i) {
    const std::exception_ptr other = workers[i - 1]->finish();
    if (!error) error = other;
  }
  return error;
}

}  // namespace cover_fast::cpu

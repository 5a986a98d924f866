#include "engine/pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace cover_fast::cpu::engine {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the gap between one call from Python and the next.
constexpr auto kSpin = std::chrono::microseconds(300);

thread_local Threads* current = nullptr;

struct Task {
  void (*run)(int64_t, int64_t, const void*);
  const void* body;
  int64_t begin, end;

  std::exception_ptr operator()() const noexcept {
    try {
      run(begin, end, body);
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }
};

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

// A task is offered, not assigned. If the worker is asleep or has lost its core, the caller takes
// the task back and runs it, so a busy machine costs no more than the lost parallelism.
class alignas(128) Worker {
 public:
  void start() { std::thread(&Worker::serve, this).detach(); }

  void offer(const Task& task) {
    task_ = task;
    state_ = kOffered;
    if (asleep_) {
      const std::lock_guard lock(mutex_);
      asleep_ = false;
      alarm_.notify_one();
    }
  }

  std::exception_ptr finish() {
    if (take(kIdle)) return task_();
    while (!spin_until([&] { return state_ == kIdle; })) std::this_thread::sleep_for(kSpin / 4);
    return error_ ? std::exchange(error_, nullptr) : nullptr;
  }

 private:
  enum State { kIdle, kOffered, kRunning };

  bool take(State next) {
    State expected = kOffered;
    return state_ == kOffered && state_.compare_exchange_strong(expected, next);
  }

  void serve() {
    for (;;) {
      if (spin_until([&] { return take(kRunning); })) {
        error_ = task_();
        state_.store(kIdle, std::memory_order_release);
        continue;
      }
      std::unique_lock lock(mutex_);
      asleep_ = true;
      alarm_.wait(lock, [&] { return !asleep_ || state_ == kOffered; });
      asleep_ = false;
    }
  }

  std::atomic<State> state_{kIdle};
  std::atomic<bool> asleep_{false};
  Task task_{};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable alarm_;
};

struct Shelf {
  std::mutex mutex;
  Pool* top = nullptr;
};
Shelf* idle_pools = new Shelf;

// A child has none of its parent's threads, and may have inherited the mutex locked.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { idle_pools = new Shelf; });

}  // namespace

// Serves one caller at a time. Neither pools nor workers are ever destroyed, since a daemon thread
// may still be searching while the process exits.
class Pool {
 public:
  static Pool* borrow() {
    Shelf& shelf = *idle_pools;
    const std::lock_guard lock(shelf.mutex);
    return shelf.top ? std::exchange(shelf.top, shelf.top->below_) : new Pool;
  }

  void give_back() {
    Shelf& shelf = *idle_pools;
    const std::lock_guard lock(shelf.mutex);
    below_ = std::exchange(shelf.top, this);
  }

  // Part i of the task always goes to the same thread, whose cache may still hold its data.
  void run(int64_t parts, const Task& whole) {
    const int64_t helpers = parts - 1;
    for (int64_t i = workers_.size(); i < helpers; ++i) {
      workers_.reserve(helpers);
      auto worker = std::make_unique<Worker>();
      worker->start();
      workers_.push_back(worker.release());
    }
    const auto part = [&](int64_t i) {
      return Task{whole.run, whole.body, whole.end * i / parts, whole.end * (i + 1) / parts};
    };
    for (int64_t i = 0; i < helpers; ++i) workers_[i]->offer(part(i + 1));
    Threads* const outer = std::exchange(current, nullptr);
    std::exception_ptr error = part(0)();
    for (int64_t i = 0; i < helpers; ++i) {
      if (auto other = workers_[i]->finish(); !error) error = other;
    }
    current = outer;
    if (error) std::rethrow_exception(error);
  }

 private:
  std::vector<Worker*> workers_;
  Pool* below_ = nullptr;
};

Threads::Threads(int64_t count) : count(count), outer_(std::exchange(current, this)) {}

Threads::~Threads() {
  current = outer_;
  if (pool_) pool_->give_back();
}

}  // namespace cover_fast::cpu::engine

namespace cover_fast::cpu {

int64_t thread_count() { return engine::current ? engine::current->count : 1; }

void run_parallel(int64_t count, int64_t grain, void (*run)(int64_t, int64_t, const void*),
                  const void* body) {
  const int64_t parts = std::min(thread_count(), count / grain);
  if (parts <= 1) return run(0, count, body);
  engine::Pool*& pool = engine::current->pool_;
  if (!pool) pool = engine::Pool::borrow();
  pool->run(parts, {run, body, 0, count});
}

}  // namespace cover_fast::cpu

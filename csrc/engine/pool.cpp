#include "engine/pool.h"

#include <pthread.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "layers/worker.h"

namespace cover_fast::cpu::engine {
namespace {

thread_local Threads* current = nullptr;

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

  void run(int64_t parts, const Task& whole) {
    const int64_t helpers = parts - 1;
    for (int64_t i = workers_.size(); i < helpers; ++i) {
      workers_.reserve(helpers);
      auto worker = std::make_unique<Worker>();
      std::thread(&Worker::serve, worker.get()).detach();
      workers_.push_back(worker.release());
    }
    Threads* const outer = std::exchange(current, nullptr);
    const std::exception_ptr error = share(whole, parts, workers_.data());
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

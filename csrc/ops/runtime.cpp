// The kernels run on torch's thread pool, so that there is no second one.
#include "ops/runtime.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/runtime.h"
#include "layers/worker.h"

namespace cover_fast::cpu {
namespace {

using Helpers = std::vector<Worker*>;

// Null outside `in_parallel_region`, and empty inside a part of a `parallel_for` there.
thread_local const Helpers* at_hand = nullptr;
const Helpers kNobody;

// Sets `at_hand` while it lives.
class Lending {
 public:
  explicit Lending(const Helpers& helpers) : outer_(std::exchange(at_hand, &helpers)) {}
  Lending(const Lending&) = delete;
  ~Lending() { at_hand = outer_; }

 private:
  const Helpers* outer_;
};

}  // namespace

int64_t thread_count() { return at_hand ? 1 + at_hand->size() : torch::stable::get_num_threads(); }

void run_parallel(int64_t count, int64_t grain, void (*run)(int64_t, int64_t, const void*),
                  const void* body) {
  if (!at_hand) {
    torch::stable::parallel_for(0, count, grain,
                                [=](int64_t begin, int64_t end) { run(begin, end, body); });
    return;
  }
  if (count == 0) return;
  const int64_t parts = std::clamp<int64_t>(count / grain, 1, thread_count());
  Worker* const* helpers = at_hand->data();
  const Lending alone(kNobody);
  if (const auto error = share({run, body, 0, count}, parts, helpers))
    std::rethrow_exception(error);
}

void in_parallel_region(int64_t multiplications, const std::function<void()>& work) {
  constexpr int64_t kWorthAThread = 1 << 19;
  const int64_t threads = std::min(thread_count(), multiplications / kWorthAThread);
  if (threads <= 1) {
    const Lending alone(kNobody);
    return work();
  }
  std::vector<Worker> workers(threads - 1);
  std::exception_ptr error;
  const auto lead = [&](int64_t first_helper) {
    Helpers helpers;
    try {
      for (int64_t i = first_helper; i < threads; ++i) helpers.push_back(&workers[i - 1]);
      const Lending all(helpers);
      work();
    } catch (...) {
      error = std::current_exception();
    }
    for (Worker& worker : workers) worker.dismiss();
  };
  // Torch may give several places to one thread, or all. It then fills only the first of them.
  torch::stable::parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    if (begin == 0) return lead(end);
    const Lending alone(kNobody);
    workers[begin - 1].serve();
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace cover_fast::cpu

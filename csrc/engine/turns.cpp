#include "engine/turns.h"

#include <algorithm>
#include <utility>

namespace cover_fast::cpu::engine {
namespace {

// Long enough that refilling the caches costs little of it.
constexpr std::chrono::steady_clock::duration kShortestTurn = std::chrono::milliseconds(20);

}  // namespace

Turn::Turn(Turns& turns, int64_t most) : turns_(turns), most_(most) { begin(); }

Turn::~Turn() { end({}); }

void Turn::give_way() {
  if (std::this_thread::get_id() != thread_) return;
  const Clock::time_point now = Clock::now();
  const Clock::duration step = now - std::exchange(step_began_, now);
  const bool others_wait = turns_.arrived_ > turns_.admitted_;
  if (others_wait && now >= deadline_) {
    end(step);
    begin();
  }
}

// A turn is as long as the step that it waited for, so slow steps do not win more of the time.
void Turn::begin() {
  std::unique_lock lock(turns_.mutex_);
  const int64_t place = turns_.arrived_++;
  turns_.changed_.wait(lock, [&] { return turns_.admitted_ == place && turns_.running_ < most_; });
  ++turns_.admitted_;
  ++turns_.running_;
  step_began_ = Clock::now();
  deadline_ = step_began_ + std::max(kShortestTurn, std::exchange(turns_.owed_, {}));
  turns_.changed_.notify_all();
}

void Turn::end(Clock::duration last_step) {
  const std::lock_guard lock(turns_.mutex_);
  --turns_.running_;
  turns_.owed_ = std::max(turns_.owed_, last_step);
  turns_.changed_.notify_all();
}

}  // namespace cover_fast::cpu::engine

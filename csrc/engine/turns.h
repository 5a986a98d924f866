// Lets threads take turns at the cores, when more of them have a batch to drive than may run.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace cover_fast::cpu::engine {

class Turns {
 public:
  // How many threads have a turn now.
  int64_t running() const { return running_; }

 private:
  friend class Turn;
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int64_t> running_{0};
  std::atomic<int64_t> arrived_{0}, admitted_{0};  // threads are admitted in the order they came
  Clock::duration owed_{};                         // the step for which the next one has waited
};

// While this lives, the thread that made it is one of at most `most` that run.
class Turn {
 public:
  Turn(Turns& turns, int64_t most);
  Turn(const Turn&) = delete;
  ~Turn();

  // For between two steps. If the turn is used up and others wait, this waits behind them.
  // On any other thread than the turn's own, it does nothing.
  void give_way();

 private:
  using Clock = Turns::Clock;

  void begin();
  void end(Clock::duration last_step);

  Turns& turns_;
  const int64_t most_;
  const std::thread::id thread_ = std::this_thread::get_id();
  Clock::time_point step_began_, deadline_;
};

}  // namespace cover_fast::cpu::engine

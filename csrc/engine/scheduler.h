// Shares the engine out among its callers.
//
// Calls of like weight go into one lane, where their sentences take their steps together. Lanes
// share no batch, and take turns between steps. So a light call never waits for a heavy one to end,
// and its own steps stay light. The memory that batches take is bounded however many call at once.
#pragma once

#include "engine/lane.h"

namespace cover_fast::cpu::engine {

// Whether each thread can read all the weights of a decoder step from the cache.
bool are_small(const Models& models);

class Scheduler {
 public:
  Scheduler(Models models, bool is_small);

  // Fills in the call's results. If `poll` throws or a sentence fails, the call is given up and
  // the error is thrown here. Other calls go on. `poll` runs on the caller's thread alone.
  void run(const std::shared_ptr<Call>& call, int64_t threads, const Poll& poll);

 private:
  Lane& lane_for(const Call& call);

  const Models models_;
  const bool is_small_;
  Turns turns_;
  Lane light_{models_, turns_}, medium_{models_, turns_}, heavy_{models_, turns_};
};

}  // namespace cover_fast::cpu::engine

// One parallel region of torch's for all the steps of a recurrence.
#pragma once

#include <cstdint>
#include <functional>

namespace cover_fast::cpu {

// Runs `work` on this thread, while torch's other threads wait for its `parallel_for`s. Each of
// those then takes a fraction of the time that a region of its own would. `multiplications` is
// about what the work takes in all; too few leave the threads alone.
void in_parallel_region(int64_t multiplications, const std::function<void()>& work);

}  // namespace cover_fast::cpu

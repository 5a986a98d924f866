// Letting go of the GIL for a search, in a way that survives Ctrl-C and the interpreter's exit.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <chrono>

namespace cover_fast::cpu::engine {

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() { acquire(state_); }

  // A few times a second, takes the GIL back to run Python's signal handlers, and throws what they
  // raise. Only the main thread runs them.
  void check_signals() {
    if (Clock::now() - checked_ < std::chrono::milliseconds(100)) return;
    acquire(state_);
    std::exception_ptr error;
    if (PyErr_CheckSignals()) error = std::make_exception_ptr(pybind11::error_already_set());
    state_ = PyEval_SaveThread();
    checked_ = Clock::now();
    if (error) std::rethrow_exception(error);
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Once the interpreter is exiting, Python before 3.14 ends a thread that asks for the GIL by
  // unwinding its stack, which C++ code does not survive. So the thread sleeps until the end.
  [[gnu::noinline]] static void acquire(PyThreadState* state) {
    struct Trap {
      bool armed = true;
      ~Trap() {
        while (armed) pause();
      }
    } trap;
    PyEval_RestoreThread(state);
    trap.armed = false;
  }

  PyThreadState* state_;
  Clock::time_point checked_ = Clock::now();
};

}  // namespace cover_fast::cpu::engine

// One sentence's rules: which tokens may come next, when a hypothesis ends, and how it ranks. They
// know neither the weights nor the kind of decoder. cover_fast/decoding/options.py defines them.
#pragma once

#include "engine/beam.h"
#include "engine/plan.h"
#include "engine/request.h"

namespace cover_fast::cpu::engine {

class Rules {
 public:
  Rules(const Options& options, const Request& request) : options_(options), request_(request) {}

  // A beam that keeps what these rules need.
  Beam make_beam() const;

  // Before a step: what a live hypothesis may take.
  void constrain(const Beam& beam, const Beam::Tip& tip, Constraint& out) const;
  // After it: the choices for the beam, from an answer for each live hypothesis.
  void choose(const Beam& beam, Answer* answers, std::vector<Choice>& out) const;

  // Whether more steps cannot change the results.
  bool is_done(const Beam& beam) const;
  // The `n_best` hypotheses, best first.
  std::vector<Hypothesis> results(const Beam& beam) const;

 private:
  void bar_repeats(const Ids& tokens, Constraint& out) const;
  void require(const Ids& tokens, Constraint& out) const;
  bool has_reached_ending(const Beam& beam) const;
  double normalised(double log_prob, int64_t terms) const;
  double coverage(const std::vector<float>& attention) const;

  const Options& options_;
  const Request& request_;
};

}  // namespace cover_fast::cpu::engine

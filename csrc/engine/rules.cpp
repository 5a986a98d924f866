#include "engine/rules.h"

#include <cmath>

#include "engine/config.h"
#include "engine/sampling.h"

namespace cover_fast::cpu::engine {
namespace {

bool contains(const Ids& ids, int32_t token) {
  return std::find(ids.begin(), ids.end(), token) != ids.end();
}

}  // namespace

Beam Rules::make_beam() const {
  const bool attention = options_.return_attention || options_.coverage_penalty > 0;
  return Beam(options_.beam_size, kStart, attention ? request_.source.size() : 0,
              options_.ending == Ending::kAll);
}

void Rules::constrain(const Beam& beam, const Beam::Tip& tip, Constraint& out) const {
  // The output layer sees logits, which round otherwise than the totals that `choose` compares.
  constexpr double kSlack = 0.01;
  out.banned = options_.banned.data();
  out.required = &request_.required;
  out.count = options_.sampling ? options_.sampling->top_k : beam.free_places();
  out.margin = options_.beam_margin.value_or(INFINITY) + kSlack;
  out.barred.clear();
  if (size_t(tip.length) < request_.prefix.size()) {
    out.forced = request_.prefix[tip.length];
    return;
  }
  out.forced = request_.closed ? kEnd : Constraint::kFree;
  if (tip.length < options_.min_length) out.barred.push_back(kEnd);
  if (!options_.no_repeat_ngram_size && request_.required.empty()) return;
  const Ids tokens = beam.tokens(tip);
  if (options_.no_repeat_ngram_size) bar_repeats(tokens, out);
  if (!request_.required.empty()) require(tokens, out);
}

void Rules::bar_repeats(const Ids& tokens, Constraint& out) const {
  const size_t shared = options_.no_repeat_ngram_size - 1;
  for (size_t i = shared; i < tokens.size(); ++i) {
    if (std::equal(tokens.end() - shared, tokens.end(), tokens.begin() + i - shared)) {
      out.barred.push_back(tokens[i]);
    }
  }
}

void Rules::require(const Ids& tokens, Constraint& out) const {
  Ids awaited;  // the closing tokens of the open brackets, innermost last
  for (const int32_t token : tokens) {
    awaited.erase(std::remove(awaited.begin(), awaited.end(), token), awaited.end());
    for (const auto& [opening, closing] : request_.brackets) {
      if (token == opening) awaited.push_back(closing);
    }
  }
  for (const auto& [opening, closing] : request_.brackets) {
    if (awaited.empty() || closing != awaited.back()) out.barred.push_back(closing);
  }
  bool is_next = true;
  for (const int32_t token : request_.ordered) {
    if (contains(tokens, token)) continue;
    if (!is_next) out.barred.push_back(token);
    is_next = false;
  }
  Ids missing;
  for (const int32_t token : request_.required) {
    if (contains(tokens, token)) {
      out.barred.push_back(token);
    } else {
      missing.push_back(token);
    }
  }
  if (missing.empty()) return;
  out.barred.push_back(kEnd);
  if (int64_t(tokens.size() + missing.size()) < request_.limit) return;
  const auto next = std::find_if(missing.begin(), missing.end(),
                                 [&](int32_t token) { return out.allows(token); });
  if (next != missing.end()) out.forced = *next;
}

void Rules::choose(const Beam& beam, Answer* answers, std::vector<Choice>& out) const {
  const bool is_last = beam.length() + 1 >= request_.limit;
  const bool is_free = size_t(beam.length()) >= request_.prefix.size();
  out.clear();
  for (size_t i = 0; i < beam.live().size(); ++i) {
    std::vector<ScoredToken>& tokens = answers[i].best;
    if (options_.sampling) draw(*options_.sampling, request_.stream, beam.length(), tokens);
    for (const ScoredToken& scored : tokens) {
      const double total = beam.live()[i].total + scored.score;
      const bool ends = is_last || (is_free && scored.token == kEnd);
      if (std::isfinite(total)) out.push_back({total, int32_t(i), scored.token, ends});
    }
  }
  if (!options_.beam_margin) return;
  double best = -INFINITY;
  for (const Choice& choice : out) best = std::max(best, choice.total);
  for (const Choice& choice : beam.ended()) best = std::max(best, choice.total);
  const auto behind = [&](const Choice& c) { return best - c.total > *options_.beam_margin; };
  out.erase(std::remove_if(out.begin(), out.end(), behind), out.end());
}

double Rules::normalised(double log_prob, int64_t terms) const {
  return log_prob / std::pow(terms + options_.length_offset, options_.length_penalty);
}

double Rules::coverage(const std::vector<float>& attention) const {
  if (attention.empty()) return 0;
  std::vector<double> sums(request_.source.size());
  for (size_t i = 0; i < attention.size(); ++i) sums[i % sums.size()] += attention[i];
  double total = 0;
  for (const double sum : sums) total += std::log(std::clamp(sum, 1e-10, 1.0));
  return options_.coverage_penalty * total;
}

bool Rules::has_reached_ending(const Beam& beam) const {
  const Ending ending = options_.ending;
  if (ending == Ending::kAll || !beam.top_ending()) return false;
  if (ending == Ending::kTop && beam.top_ending() < beam.length()) return false;
  const int64_t wanted = ending == Ending::kTopAndBeam ? options_.beam_size : options_.n_best;
  return int64_t(beam.ended().size()) >= wanted;
}

// A log-probability only falls, so the best live one bounds every score that is still to come.
bool Rules::is_done(const Beam& beam) const {
  if (beam.live().empty() || has_reached_ending(beam)) return true;
  if (int64_t(beam.ended().size()) < options_.n_best || options_.coverage_penalty > 0) return false;
  const int64_t kindest = options_.length_penalty > 0 ? request_.limit : beam.length();
  const double bound = normalised(beam.live()[0].total, kindest);
  const auto is_safe = [&](const Beam::Tip& tip) {
    return normalised(tip.total, tip.length) > bound;
  };
  return std::count_if(beam.ended().begin(), beam.ended().end(), is_safe) >= options_.n_best;
}

std::vector<Hypothesis> Rules::results(const Beam& beam) const {
  std::vector<std::pair<double, const Beam::Tip*>> ranking;
  for (const Beam::Tip& tip : beam.ended()) {
    const double penalty = options_.coverage_penalty > 0 ? coverage(beam.attention(tip)) : 0;
    ranking.emplace_back(normalised(tip.total, tip.length) + penalty, &tip);
  }
  std::stable_sort(ranking.begin(), ranking.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  ranking.resize(std::min<size_t>(ranking.size(), options_.n_best));

  std::vector<Hypothesis> best;
  for (const auto& [score, tip] : ranking) {
    Hypothesis hypothesis{beam.tokens(*tip), tip->total, score, tip->token == kEnd, {}};
    if (hypothesis.finished) hypothesis.tokens.pop_back();
    if (options_.return_attention) hypothesis.attention = beam.attention(*tip);
    best.push_back(std::move(hypothesis));
  }
  return best;
}

}  // namespace cover_fast::cpu::engine

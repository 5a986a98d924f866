#include "engine/search.h"

#include <stdexcept>

#include "engine/output.h"

namespace cover_fast::cpu::engine {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void check_ids(const std::vector<Ids>& lists, int64_t vocabulary, size_t shortest) {
  for (const Ids& ids : lists) {
    require(ids.size() >= shortest, "a source or a shortlist is empty");
    for (const int32_t id : ids) require(id >= 0 && id < vocabulary, "an id is out of range");
  }
}

void check(const Model& model, const Request& request) {
  const size_t batch = request.sources.size();
  check_sources(model, request.sources);
  check_ids(request.shortlists, model.config.target_vocabulary, 1);
  check_ids({request.banned}, model.config.target_vocabulary, 0);
  require(request.limits.size() == batch, "there must be a limit for each source");
  require(request.shortlists.empty() || (model.shortlists && request.shortlists.size() == batch),
          "shortlists must be one a source, for a model that was packed for them");
  require(request.beam_size >= 1 && request.beam_size <= 1 << 12, "the beam is out of range");
  for (const int64_t limit : request.limits) {
    require(limit >= 1 && limit <= 1 << 18, "a limit is out of range");
  }
}

}  // namespace

void check_sources(const Model& model, const std::vector<Ids>& sources) {
  require(!sources.empty(), "there must be sources");
  check_ids(sources, model.config.source_vocabulary, 1);
}

std::vector<std::vector<Hypothesis>> search(const Model& model, const Request& request,
                                            const Poll& poll) {
  check(model, request);
  const int64_t batch = request.sources.size(), max_rows = batch * request.beam_size;
  const Encoded encoded = encode(model, request.sources, poll);
  Decoder decoder(model, encoded, max_rows);

  std::vector<Shortlist> shortlists;
  for (const Ids& tokens : request.shortlists) {
    shortlists.push_back(
        {&tokens, Linear(model.output, model.output_rows, tokens.data(), tokens.size())});
  }
  Output output(model, max_rows, request.beam_size, std::move(shortlists));
  std::vector<uint8_t> allowed(model.config.target_vocabulary, true);
  for (const int32_t token : request.banned) allowed[token] = false;
  const bool may_end = allowed[kEnd], with_attention = request.attention && model.config.attention;

  std::vector<Beam> beams;
  for (int64_t b = 0; b < batch; ++b) {
    beams.emplace_back(request.beam_size, request.limits[b], kEnd,
                       with_attention * encoded.length(b));
  }
  std::vector<Choice> choices;
  choices.reserve(request.beam_size * output.max_continuations());

  Plan plan(batch, max_rows), next(batch, max_rows);
  for (int64_t length = 0; plan.rows(); ++length, std::swap(plan, next)) {
    poll();
    allowed[kEnd] = may_end && length >= request.min_length;
    output.run(plan, decoder.step(plan), allowed.data(), nullptr);
    next.clear();
    for (const Group& group : plan.groups) {
      Beam& beam = beams[group.sentence];
      choices.clear();
      for (int32_t i = 0; i < group.count; ++i) {
        output.continuations(group.first + i, i, beam[i].total, choices);
      }
      beam.advance(choices,
                   [&](int64_t i) { return decoder.attention(plan.stems[group.first + i]); });
      for (int64_t i = 0; i < beam.size(); ++i) {
        next.add(group.sentence, beam[i].token, group.first + beam[i].parent);
      }
    }
  }

  std::vector<std::vector<Hypothesis>> results;
  for (const Beam& beam : beams) results.push_back(beam.results());
  return results;
}

std::vector<double> score(const Model& model, const std::vector<Ids>& sources,
                          const std::vector<Ids>& targets, const Poll& poll) {
  const int64_t batch = sources.size();
  check_sources(model, sources);
  check_ids(targets, model.config.target_vocabulary, 0);
  require(targets.size() == sources.size(), "there must be a target for each source");
  const Encoded encoded = encode(model, sources, poll);
  Decoder decoder(model, encoded, batch);
  Output output(model, batch, 0, {});

  std::vector<double> totals(batch);
  Ids wanted(batch);
  Plan plan(batch, batch), next(batch, batch);
  for (size_t t = 0; plan.rows(); ++t, std::swap(plan, next)) {
    poll();
    next.clear();
    for (const Group& group : plan.groups) {
      const Ids& target = targets[group.sentence];
      wanted[group.first] = t < target.size() ? target[t] : kEnd;
      if (t < target.size()) next.add(group.sentence, target[t], group.first);
    }
    output.run(plan, decoder.step(plan), nullptr, wanted.data());
    for (const Group& group : plan.groups) {
      totals[group.sentence] += output.log_prob_of_wanted(group.first);
    }
  }
  return totals;
}

}  // namespace cover_fast::cpu::engine

#include "engine/batch.h"

#include <stdexcept>

namespace cover_fast::cpu::engine {
namespace {

// Whatever the calls allow, a batch of several sentences stays within this.
constexpr Load kFull{2048, 16'384};
// The encoder cannot give way within a product, so it takes about this many tokens at a time.
constexpr size_t kEncodedTokens = 2048;

constexpr char kNotFinite[] =
    "the model's scores are not finite: its weights are damaged, or overflow this precision";

template <class Items, class Condition>
void remove_where(Items& items, const Condition& condition) {
  items.erase(std::remove_if(items.begin(), items.end(), condition), items.end());
}

}  // namespace

template <class Visit>
void Batch::for_each_job(const Visit& visit) const {
  for (const auto& sentence : sentences_) visit(sentence->job);
  for (const Job& job : joining_) visit(job);
}

int64_t Batch::count(const Call& call) const {
  int64_t count = 0;
  for_each_job([&](const Job& job) { count += job.call.get() == &call; });
  return count;
}

bool Batch::add(const Job& job) {
  Load load;
  load.add(job.call->options, job.request());
  for_each_job([&](const Job& other) { load.add(other.call->options, other.request()); });
  if (!empty() && !load.is_within(kFull)) return false;
  joining_.push_back(job);
  return true;
}

bool Batch::is_large() const { return answers_.size() * models_[0]->config.hidden > 1 << 16; }

void Batch::encode(const Poll& poll) {
  while (!joining_.empty()) {
    size_t count = 0;
    for (size_t tokens = 0; count < joining_.size() && tokens < kEncodedTokens; ++count) {
      tokens += joining_[count].request().source.size();
    }
    encode_first(count, poll);
  }
}

void Batch::encode_first(size_t count, const Poll& poll) {
  std::vector<const Ids*> sources;
  for (size_t i = 0; i < count; ++i) sources.push_back(&joining_[i].request().source);
  std::vector<std::vector<Memory>> memories(count);
  for (const auto& model : models_) {
    std::vector<Memory> encoded = model->encode(sources, poll);
    for (size_t i = 0; i < count; ++i) {
      const Job& job = joining_[i];
      encoded[i].candidates = model->output->candidates(job.request(), job.call->options.scoring);
      memories[i].push_back(std::move(encoded[i]));
    }
  }
  for (size_t i = 0; i < count; ++i) {
    const Rules rules(joining_[i].call->options, joining_[i].request());
    sentences_.emplace_back(
        new Sentence{joining_[i], std::move(memories[i]), rules, rules.make_beam()});
  }
  joining_.erase(joining_.begin(), joining_.begin() + count);
}

std::vector<Outcome> Batch::step() {
  make_plan();
  answers_.resize(std::max<size_t>(answers_.size(), plan_.rows()));
  decoder_->step(plan_, answers_.data());
  const int64_t cost = 1024 + 64 * answers_[0].best.size();
  for_each(sentences_.size(), cost, [&](int64_t i) { advance(*sentences_[i]); });

  std::vector<Outcome> outcomes;
  for (auto& sentence : sentences_) {
    if (!sentence->finite) {
      const auto error = std::make_exception_ptr(std::invalid_argument(kNotFinite));
      outcomes.push_back({sentence->job, {}, error});
    } else if (sentence->rules.is_done(sentence->beam)) {
      outcomes.push_back({sentence->job, sentence->rules.results(sentence->beam), nullptr});
    } else {
      continue;
    }
    sentence.reset();
  }
  remove_where(sentences_, [](const auto& sentence) { return !sentence; });
  return outcomes;
}

void Batch::make_plan() {
  plan_.clear();
  for (const auto& sentence : sentences_) {
    const Beam& beam = sentence->beam;
    const int64_t last_first_row = std::exchange(sentence->first_row, plan_.rows());
    plan_.add_group(sentence->memories.data());
    for (const Beam::Tip& tip : beam.live()) {
      const int32_t parent = beam.length() ? last_first_row + tip.parent : Plan::kFirstState;
      sentence->rules.constrain(beam, tip, plan_.add_row(tip.token, parent));
    }
  }
}

void Batch::advance(Sentence& sentence) {
  auto& [job, memories, rules, beam, first_row, choices, finite] = sentence;
  Answer* answers = &answers_[first_row];
  finite = std::all_of(answers, answers + beam.live().size(),
                       [](const Answer& answer) { return answer.finite; });
  if (!finite) return;
  rules.choose(beam, answers, choices);
  beam.advance(choices,
               [&](int64_t i) { return decoder_->attention(plan_, sentence.first_row + i); });
}

void Batch::drop_abandoned() {
  remove_where(joining_, [](const Job& job) { return job.call->over.load(); });
  remove_where(sentences_, [](const auto& sentence) { return sentence->job.call->over.load(); });
}

std::vector<Outcome> Batch::fail(std::exception_ptr error) {
  remove_where(sentences_, [](const auto& sentence) { return !sentence; });
  std::vector<Outcome> outcomes;
  for_each_job([&](const Job& job) { outcomes.push_back({job, {}, error}); });
  joining_.clear();
  sentences_.clear();
  return outcomes;
}

}  // namespace cover_fast::cpu::engine

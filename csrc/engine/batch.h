// Sentences that take their steps together, whichever calls they come from. They may join and
// leave at any step. This is where the decoder, the rules and the beams meet.
#pragma once

#include "engine/call.h"
#include "engine/model.h"
#include "engine/rules.h"

namespace cover_fast::cpu::engine {

struct Outcome {
  Job job;
  std::vector<Hypothesis> hypotheses;
  std::exception_ptr error;
};

// What sentences take of a batch: a row for each hypothesis, and memory for each source token.
struct Load {
  int64_t rows = 0, tokens = 0;

  void add(const Options& options, const Request& request) {
    rows += options.beam_size;
    tokens += request.source.size();
  }
  bool is_within(const Load& most) const { return rows <= most.rows && tokens <= most.tokens; }
};

class Batch {
 public:
  explicit Batch(const Models& models) : models_(models), decoder_(make_decoder(models)) {}

  bool empty() const { return joining_.empty() && sentences_.empty(); }
  int64_t count(const Call& call) const;
  // Returns false if the batch has no room for it.
  bool add(const Job& job);
  // Whether its buffers are too large to keep for the next call.
  bool is_large() const;

  // Encodes the sentences that have joined. If `poll` throws, the rest are left for the next try.
  void encode(const Poll& poll);
  // Takes one step, and returns the sentences that it has finished.
  std::vector<Outcome> step();
  // Gives up the sentences of calls that are over.
  void drop_abandoned();
  // Gives up all of them, after an error that belongs to none.
  std::vector<Outcome> fail(std::exception_ptr error);

 private:
  struct Sentence {
    Job job;
    std::vector<Memory> memories;  // one for each model
    Rules rules;
    Beam beam;
    int64_t first_row = 0;  // at the last step
    std::vector<Choice> choices = {};
    bool finite = true;
  };

  template <class Visit>
  void for_each_job(const Visit& visit) const;
  void encode_first(size_t count, const Poll& poll);
  void make_plan();
  void advance(Sentence& sentence);

  const Models& models_;
  std::unique_ptr<Decoder> decoder_;
  std::vector<Job> joining_;
  std::vector<std::unique_ptr<Sentence>> sentences_;
  Plan plan_;
  std::vector<Answer> answers_;
};

}  // namespace cover_fast::cpu::engine

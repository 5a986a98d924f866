// The output layer's product, log-sum-exp and top-k in one pass. Logits exist only as a strip a few
// panels wide, which is summed up while it is still in cache and then overwritten by the next.
#pragma once

#include "engine/beam.h"
#include "engine/step.h"

namespace cover_fast::cpu::engine {

// The tokens among which a sentence chooses, and the layer for them alone.
struct Shortlist {
  const Ids* tokens;
  Linear layer;
};

class Output {
 public:
  // Keeps the best `keep` tokens of each row. `shortlists` has one a sentence, or is empty.
  Output(const Model& model, int64_t max_rows, int64_t keep, std::vector<Shortlist> shortlists);

  // `allowed` has a flag for each token. `wanted` is null, or a token for each row.
  void run(const Plan& plan, const Inputs& features, const uint8_t* allowed, const int32_t* wanted);

  // Appends the best continuations of the hypothesis in `row`, which has the log-probability
  // `total`.
  void continuations(int64_t row, int32_t parent, float total, std::vector<Choice>& out) const;
  int64_t max_continuations() const { return parts_ * keep_; }
  float log_prob_of_wanted(int64_t row) const { return wanted_[row] - log_sum_exp(row); }

 private:
  struct Token {
    float logit;
    int32_t id;
  };
  // What one thread knows of one row.
  struct Summary {
    LogSumExp total;
    int64_t kept;
  };
  struct Task;

  void scan(const Task& task, const uint8_t* allowed, const int32_t* wanted);
  void offer(int64_t slot, const float* logits, int64_t first, int64_t count, const Task& task,
             const uint8_t* allowed);
  float log_sum_exp(int64_t row) const;
  int64_t slot(int64_t part, int64_t row) const { return part * max_rows_ + row; }

  const Model& model_;
  std::vector<Shortlist> shortlists_;
  int64_t max_rows_, keep_, parts_;
  // By slot. The tokens are a heap, with the worst on top.
  Array<Summary> summaries_;
  Table<Token> best_;
  Table<float> strips_;
  Array<float> wanted_;
};

}  // namespace cover_fast::cpu::engine

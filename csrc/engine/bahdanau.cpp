#include "engine/bahdanau.h"

#include "engine/attention.h"
#include "engine/lstm_weights.h"

namespace cover_fast::cpu::engine {
namespace {

struct BahdanauSources : Sources {
  FirstStates first;
  AdditiveKeys keys;
  Table<float> values;  // the joint sums of each position; without attention, of each sentence
};

struct BahdanauWeights : DecoderWeights {
  BahdanauWeights(const Config& c, const Weights& weights, const Affine& embeddings,
                  Arithmetic arithmetic)
      : config(c), arithmetic(arithmetic), lstm(c, weights, arithmetic) {
    const Gemm& gemm = arithmetic.gemm;
    const int64_t e = c.embedding, h = c.hidden, m = c.memory(), gates = 4 * h;
    const Affine cell = weights.matrix("decoder.cells.0.weight_ih", gates, e + m);
    const Affine out = weights.linear("decoder.readout", e, h + m + e);
    from_token.emplace(gemm, embeddings, stacked(cell.columns(0, e), out.columns(h + m, e)));
    from_memory = Linear(gemm, stacked(cell.columns(e, m), out.columns(h, m)));
    readout = Linear(gemm, out.columns(0, h).with_bias(out.bias));
    if (c.attention) {
      key = Linear(gemm, weights.linear("decoder.attention.key", h, m));
      query = Linear(gemm, weights.matrix("decoder.attention.query.weight", h, h));
      v = weights.vector("decoder.attention.v", h);
    }
  }

  std::shared_ptr<const Sources> prepare(Encoded encoded, const Poll& poll) const override {
    const int64_t sentences = encoded.sentences(), positions = encoded.positions();
    auto out = std::make_shared<BahdanauSources>();
    out->first = {std::move(encoded.h), std::move(encoded.c)};
    poll();
    if (config.attention) {
      const Inputs memory = encoded.inputs(arithmetic.gemm);
      out->keys = AdditiveKeys(arithmetic.kernels, key.apply(memory, positions), positions);
      out->values = from_memory.apply(memory, positions);
    } else {
      const Inputs last(arithmetic.gemm, config.memory(), sentences,
                        [&](int64_t b) { return encoded.at(encoded.starts[b + 1] - 1); });
      out->values = from_memory.apply(last, sentences);
    }
    return out;
  }

  std::unique_ptr<ModelDecoder> decoder(int64_t member) const override;

  const Config config;
  const Arithmetic arithmetic;
  const LstmWeights lstm;
  Linear key, query, from_memory, readout;
  std::optional<TokenLayer> from_token;
  Floats v;
};

class BahdanauDecoder : public ModelDecoder {
 public:
  BahdanauDecoder(const BahdanauWeights& weights, int64_t member)
      : ModelDecoder(weights.arithmetic.kernels, member),
        w_(weights),
        size_(w_.config.hidden),
        gates_(4 * size_),
        layers_(w_.config.decoder_layers),
        states_(w_.arithmetic, layers_, size_),
        embedded_(*w_.from_token),
        features_(w_.arithmetic.gemm, w_.config.embedding),
        sums_(std::max(gates_, w_.config.embedding)),
        queries_(size_),
        recurrent_(layers_ * gates_),
        context_(w_.from_memory.outputs()) {}

  const Inputs& advance(const Plan& plan) override {
    const int64_t rows = plan.rows(), width = w_.config.embedding;
    start(plan);
    attend(plan);
    for (int64_t i = 0; i < layers_; ++i) {
      if (i) w_.lstm.inputs[i - 1].apply(states_.h(i - 1), rows, into(sums_));
      for_each(rows, 32 * size_, [&](int64_t r) {
        const int64_t p = plan.parent_of[r];
        const float* recurrent = recurrent_[p] + i * gates_;
        states_.update(i, r, p,
                       i ? Sums{recurrent, sums_[r]} : Sums{recurrent, context_[p], embedded_[r]});
      });
    }
    w_.readout.apply(states_.h(layers_ - 1), rows, into(sums_));
    for_each(rows, 8 * width, [&](int64_t r) {
      const Sums sums{sums_[r], embedded_[r] + gates_, context_[plan.parent_of[r]] + gates_};
      w_.arithmetic.kernels.activate(sums, width, Activation::kTanh, sums_[r]);
      features_.set(r, sums_[r]);
    });
    return features_;
  }

  const float* attention(const Plan& plan, int64_t row) const override {
    return w_.config.attention ? attention_[plan.parent_of[row]] : nullptr;
  }

 private:
  const BahdanauSources& sources_of(const Group& group) const {
    return static_cast<const BahdanauSources&>(*memory_of(group).sources);
  }

  // All the products that need nothing of this step but its tokens.
  void start(const Plan& plan) {
    const int64_t parents = plan.parents.size();
    for (Table<float>* table : {&queries_, &recurrent_, &context_}) table->reserve(parents);
    reserve_attention(attention_, plan, parents);
    sums_.reserve(plan.rows());
    features_.reserve(plan.rows());
    states_.gather(plan, [&](const Group& group) {
      return std::pair(&sources_of(group).first, memory_of(group).sentence);
    });

    gemm_.assign({embedded_.start(plan.tokens)});
    for (int64_t i = layers_ - 1; i >= 0; --i) {
      gemm_.push_back(
          {&w_.lstm.hidden[i], states_.parent_h(i), parents, into(recurrent_, i * gates_)});
    }
    if (w_.config.attention) {
      gemm_.push_back({&w_.query, states_.parent_h(layers_ - 1), parents, into(queries_)});
    }
    multiply(gemm_.data(), gemm_.size());
    embedded_.finish();
  }

  void attend(const Plan& plan) {
    const int64_t parents = plan.parents.size(), width = context_.width();
    if (!w_.config.attention) {
      plan.for_parents(0, parents, [&](const Group& group, int64_t p) {
        context_.set(p, sources_of(group).values[memory_of(group).sentence]);
      });
      return;
    }
    parallel_for(parents, 4 * attention_.width() * size_, [&](int64_t begin, int64_t end) {
      plan.for_parents(begin, end, [&](const Group& group, int64_t p) {
        sources_of(group).keys.attend(memory_of(group), queries_[p], w_.v.data(),
                                      states_.scratch(p), attention_[p]);
      });
    });
    // By columns, so that each thread reads only a part of the values.
    const int64_t cost = parents * attention_.width() * kWidestPanel;
    parallel_for(ceil_div(width, kWidestPanel), cost, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kWidestPanel, count = (end - begin) * kWidestPanel;
      for (const Group& group : plan.groups) {
        const Memory& memory = memory_of(group);
        const Matrix values = dense(sources_of(group).values[memory.start], memory.length, width);
        w_.arithmetic.kernels.mix(
            {attention_[group.first_parent], group.parents, memory.length, attention_.width(), 1},
            values.block(0, first, memory.length, count),
            into(context_).at(group.first_parent, first));
      }
    });
  }

  const BahdanauWeights& w_;
  const int64_t size_, gates_, layers_;
  LstmStates states_;
  TokenLayer::Lookup embedded_;
  std::vector<Product> gemm_;
  Inputs features_;                                         // by row
  Table<float> sums_;                                       // by row
  Table<float> queries_, recurrent_, context_, attention_;  // by parent
};

std::unique_ptr<ModelDecoder> BahdanauWeights::decoder(int64_t member) const {
  return std::make_unique<BahdanauDecoder>(*this, member);
}

}  // namespace

std::unique_ptr<DecoderWeights> bahdanau_weights(const Config& config, const Weights& weights,
                                                 const Affine& embeddings, Arithmetic arithmetic) {
  return std::make_unique<BahdanauWeights>(config, weights, embeddings, arithmetic);
}

}  // namespace cover_fast::cpu::engine

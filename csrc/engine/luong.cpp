#include "engine/luong.h"

#include "engine/attention.h"
#include "engine/lstm_weights.h"

namespace cover_fast::cpu::engine {
namespace {

struct LuongSources : Sources {
  FirstStates first;
  AdditiveKeys additive_keys;
  Table<float> keys;    // for the other scores
  Table<float> values;  // each position's share of the readout's sums
};

struct LuongWeights : DecoderWeights {
  LuongWeights(const Config& c, const Weights& weights, const Affine& embeddings,
               Arithmetic arithmetic)
      : config(c),
        arithmetic(arithmetic),
        additive(c.score == Score::kAdditive),
        lstm(c, weights, arithmetic) {
    const Gemm& gemm = arithmetic.gemm;
    const int64_t e = c.embedding, h = c.hidden;
    const Affine cell = weights.matrix("decoder.cells.0.weight_ih", 4 * h, e + c.input_feeding * h);
    from_token.emplace(gemm, embeddings, cell.columns(0, e));
    if (c.input_feeding) from_features = Linear(gemm, cell.columns(e, h));

    const auto layer = [&](const std::string& name, int64_t depth) {
      return additive ? weights.linear(name, h, depth) : weights.matrix(name + ".weight", h, depth);
    };
    const Affine out = layer("decoder.readout", 2 * h);
    readout = Linear(gemm, out.columns(0, h).with_bias(out.bias));
    from_memory = Linear(gemm, out.columns(h, h));
    if (c.score != Score::kDot) key = Linear(gemm, layer("decoder.attention.key", h));
    if (additive) {
      query = Linear(gemm, weights.matrix("decoder.attention.query.weight", h, h));
      v = weights.vector("decoder.attention.v", h);
    }
  }

  std::shared_ptr<const Sources> prepare(Encoded encoded, const Poll& poll) const override {
    const int64_t positions = encoded.positions();
    auto out = std::make_shared<LuongSources>();
    out->first = {std::move(encoded.h), std::move(encoded.c)};
    poll();
    const Inputs memory = encoded.inputs(arithmetic.gemm);
    out->values = from_memory.apply(memory, positions);
    if (additive) {
      out->additive_keys =
          AdditiveKeys(arithmetic.kernels, key.apply(memory, positions), positions);
    } else if (config.score == Score::kBilinear) {
      out->keys = key.apply(memory, positions);
    } else {
      out->keys = Table<float>(positions, config.hidden);
      for (int64_t i = 0; i < positions; ++i) out->keys.set(i, encoded.at(i));
    }
    return out;
  }

  std::unique_ptr<ModelDecoder> decoder(int64_t member) const override;

  const Config config;
  const Arithmetic arithmetic;
  const bool additive;
  const LstmWeights lstm;
  Linear from_features, key, query, from_memory, readout;
  std::optional<TokenLayer> from_token;
  Floats v;
};

class LuongDecoder : public ModelDecoder {
 public:
  LuongDecoder(const LuongWeights& weights, int64_t member)
      : ModelDecoder(weights.arithmetic.kernels, member),
        w_(weights),
        size_(w_.config.hidden),
        gates_(4 * size_),
        layers_(w_.config.decoder_layers),
        states_(w_.arithmetic, layers_, size_),
        embedded_(*w_.from_token),
        zeros_(size_),
        features_(w_.arithmetic.gemm, size_),
        parent_features_(w_.arithmetic.gemm, size_),
        sums_(gates_),
        queries_(size_),
        context_(size_),
        recurrent_(layers_ * gates_),
        fed_(gates_) {}

  const Inputs& advance(const Plan& plan) override {
    start(plan);
    recur(plan);
    const Word* top = states_.h(layers_ - 1);
    const Product gemm[] = {{&w_.readout, top, plan.rows(), into(sums_)},
                            {&w_.query, top, plan.rows(), into(queries_)}};
    multiply(gemm, 1 + w_.additive);
    parallel_for(plan.rows(), (2 * attention_.width() + 8) * size_,
                 [&](int64_t begin, int64_t end) {
                   plan.for_rows(begin, end, [&](const Group& group, int64_t first, int64_t count) {
                     attend(memory_of(group), first, count);
                     for (int64_t r = first; r < first + count; ++r) read_out(r);
                   });
                 });
    return features_;
  }

  const float* attention(const Plan&, int64_t row) const override { return attention_[row]; }

 private:
  static const LuongSources& sources_of(const Memory& memory) {
    return static_cast<const LuongSources&>(*memory.sources);
  }

  // All the products that need nothing of this step but its tokens.
  void start(const Plan& plan) {
    const int64_t parents = plan.parents.size();
    recurrent_.reserve(parents);
    states_.gather(plan, [&](const Group& group) {
      return std::pair(&sources_of(memory_of(group)).first, memory_of(group).sentence);
    });
    gemm_.assign({embedded_.start(plan.tokens)});
    for (int64_t i = layers_ - 1; i >= 0; --i) {
      gemm_.push_back(
          {&w_.lstm.hidden[i], states_.parent_h(i), parents, into(recurrent_, i * gates_)});
    }
    if (w_.config.input_feeding) {
      parent_features_.reserve(parents);
      fed_.reserve(parents);
      for (int64_t p = 0; p < parents; ++p) {
        const int32_t row = plan.parents[p];
        row == Plan::kFirstState ? parent_features_.set(p, zeros_.data())
                                 : parent_features_.copy(p, features_, row);
      }
      gemm_.push_back({&w_.from_features, parent_features_[0], parents, into(fed_)});
    }
    multiply(gemm_.data(), gemm_.size());
    embedded_.finish();

    features_.reserve(plan.rows());  // only now, since the last step's were still to be read
    for (Table<float>* table : {&sums_, &queries_, &context_}) table->reserve(plan.rows());
    reserve_attention(attention_, plan, plan.rows());
  }

  void recur(const Plan& plan) {
    for (int64_t i = 0; i < layers_; ++i) {
      if (i) w_.lstm.inputs[i - 1].apply(states_.h(i - 1), plan.rows(), into(sums_));
      for_each(plan.rows(), 32 * size_, [&](int64_t r) {
        const int64_t p = plan.parent_of[r];
        const float* fed = i == 0 && w_.config.input_feeding ? fed_[p] : nullptr;
        states_.update(i, r, p, {recurrent_[p] + i * gates_, i ? sums_[r] : embedded_[r], fed});
      });
    }
  }

  // For `count` rows of one sentence.
  void attend(const Memory& memory, int64_t first, int64_t count) {
    const DecodingKernels& kernels = w_.arithmetic.kernels;
    const LuongSources& sources = sources_of(memory);
    if (w_.additive) {
      for (int64_t r = first; r < first + count; ++r) {
        sources.additive_keys.attend(memory, queries_[r], w_.v.data(), states_.scratch(r),
                                     attention_[r]);
      }
    } else {
      kernels.attend_by_dots(states_.updated(first, count),
                             dense(sources.keys[memory.start], memory.length, size_),
                             into(attention_).at(first, 0));
    }
    kernels.mix({attention_[first], count, memory.length, attention_.width(), 1},
                dense(sources.values[memory.start], memory.length, size_),
                into(context_).at(first, 0));
  }

  void read_out(int64_t row) {
    float* sums = sums_[row];
    if (w_.additive) {
      std::transform(sums, sums + size_, context_[row], sums, std::plus());
    } else {
      w_.arithmetic.kernels.activate({sums, context_[row]}, size_, Activation::kTanh, sums);
    }
    features_.set(row, sums);
  }

  const LuongWeights& w_;
  const int64_t size_, gates_, layers_;
  LstmStates states_;
  TokenLayer::Lookup embedded_;
  std::vector<Product> gemm_;
  const Floats zeros_;
  Inputs features_, parent_features_;
  Table<float> sums_, queries_, context_, attention_;  // by row
  Table<float> recurrent_, fed_;                       // by parent
};

std::unique_ptr<ModelDecoder> LuongWeights::decoder(int64_t member) const {
  return std::make_unique<LuongDecoder>(*this, member);
}

}  // namespace

std::unique_ptr<DecoderWeights> luong_weights(const Config& config, const Weights& weights,
                                              const Affine& embeddings, Arithmetic arithmetic) {
  return std::make_unique<LuongWeights>(config, weights, embeddings, arithmetic);
}

}  // namespace cover_fast::cpu::engine

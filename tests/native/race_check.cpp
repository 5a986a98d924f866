// Callers that share an engine, for ThreadSanitizer: the pool, the lanes and their turns, the
// batches and the tables of products. Some callers give up halfway. Exits with 0 if the others get
// what they get alone.
#include <cassert>
#include <random>
#include <thread>

#include "engine/scheduler.h"

using namespace cover_fast;
using namespace cover_fast::cpu::engine;
using cover_fast::cpu::Floats;

constexpr int64_t kTokens = 600, kWidth = 64;

// A bidirectional CoveR of one layer, whose every matrix has a size that follows from its name.
static std::shared_ptr<Model> random_model() {
  const auto size_of = [](const std::string& name) {
    const auto has = [&](const char* part) { return name.find(part) != name.npos; };
    const int64_t rows = has("embedding") || has("output") ? kTokens
                         : has("_ih") || has("_hh")        ? 4 * kWidth
                         : has("convs")                    ? 2 * kWidth
                                                           : kWidth;
    const int widths = has("convs")                  ? 6
                       : has("readout")              ? 4
                       : has("cells.0.weight_ih")    ? 3
                       : has("key") || has("bridge") ? 2
                                                     : 1;
    return has("weight") ? rows * widths * kWidth : rows;
  };
  std::mt19937 chance;
  const Weights weights([&](const std::string& name) {
    const auto values = std::make_shared<Floats>(size_of(name));
    for (float& x : *values) x = std::normal_distribution<float>(0, 0.2)(chance);
    const auto* bytes = reinterpret_cast<const char*>(values->data());
    return Stored{"F32", {values, bytes}, int64_t(4 * values->size())};
  });
  Config config{};
  config.source_vocabulary = config.target_vocabulary = kTokens;
  config.embedding = config.hidden = config.encoder_size = config.features = kWidth;
  config.encoder_layers = config.decoder_layers = config.conv_layers = 1;
  config.directions = 2;
  config.taps = 3;
  config.attention = config.bridge = true;
  config.decoder = "bahdanau";
  return std::make_shared<Model>(config, weights, "int8", nullptr);
}

static std::vector<Ids> search(Scheduler& scheduler, int caller, int64_t threads, int patience) {
  const auto call = std::make_shared<Call>();
  call->options.beam_size = caller < 3 ? 3 : 130;  // in two lanes
  call->options.banned.resize(kTokens);
  call->batch_size = 2;
  for (int i = 0; i <= caller; ++i) {
    call->requests.push_back({Ids(1 + i, 5 + caller), {}, {}, {}, 3 + i, 0, {}, false});
  }
  scheduler.run(call, threads, [&] {
    if (--patience == 0) throw std::runtime_error("given up");
  });
  std::vector<Ids> best;
  for (const auto& found : call->results) best.push_back(found[0].tokens);
  return best;
}

int main() {
  for (const bool batch_per_thread : {true, false}) {
    Scheduler alone({random_model()}, true), shared({random_model()}, batch_per_thread);
    std::vector<std::thread> callers;
    for (int caller = 0; caller < 5; ++caller) {
      callers.emplace_back([&, caller] {
        const auto expected = search(alone, caller, 1, -1);
        for (int round = 0; round < 12; ++round) {
          try {
            assert(search(shared, caller, 2 + round % 3, caller % 2 ? round : -1) == expected);
          } catch (const std::runtime_error&) {
            assert(caller % 2);
          }
        }
      });
    }
    for (std::thread& caller : callers) caller.join();
  }
}

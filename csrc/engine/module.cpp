// cover_fast._engine: the engine as Python sees it. It links no part of torch, and a search needs
// no NumPy. Everything that could lead to a stray read is checked here.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <map>

#include "engine/ceilings.h"
#include "engine/gil.h"
#include "engine/scheduler.h"
#include "kernels/isa.h"

namespace cover_fast::cpu::engine {
namespace {

namespace py = pybind11;
using FloatArray = py::array_t<float, py::array::c_style>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void check_ids(const Ids& ids, int64_t vocabulary) {
  for (const int32_t id : ids) require(id >= 0 && id < vocabulary, "an id is out of range");
}

template <class T>
T get(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

// The value that an attribute's string stands for.
template <class T>
T named(py::handle object, const char* attribute, const std::map<std::string, T>& values) {
  const auto name = get<std::string>(object, attribute);
  const auto found = values.find(name);
  if (found == values.end()) {
    throw std::invalid_argument("the native engine has no " + std::string(attribute) + " '" + name +
                                "'");
  }
  return found->second;
}

// From a cover_fast.store.arrays.Array. The result must be dropped under the GIL.
Stored to_stored(py::handle array) {
  const auto view = std::make_shared<py::buffer_info>(get<py::buffer>(array, "data").request());
  require(PyBuffer_IsContiguous(view->view(), 'C'), "a buffer must be dense");
  return {get<std::string>(array, "dtype"),
          {view, static_cast<const char*>(view->ptr)},
          view->size * view->itemsize};
}

// The dict is emptied as its arrays are read.
Weights to_weights(const py::dict& tensors) {
  return Weights([pop = tensors.attr("pop")](auto name) { return to_stored(pop(name)); });
}

Ids to_ids(py::handle array, int64_t vocabulary) {
  const Stored stored = to_stored(array);
  const auto copy = [&](auto type) {
    const auto* ids = reinterpret_cast<const decltype(type)*>(stored.data.get());
    return Ids(ids, ids + stored.bytes / sizeof(type));
  };
  require(stored.dtype == "I32" || stored.dtype == "I64", "ids must be stored as I32 or I64");
  const Ids ids = stored.dtype == "I32" ? copy(int32_t{}) : copy(int64_t{});
  check_ids(ids, vocabulary);
  return ids;
}

Activation to_activation(py::handle object, const char* attribute) {
  return named<Activation>(object, attribute,
                           {{"relu", Activation::kRelu},
                            {"tanh", Activation::kTanh},
                            {"sigmoid", Activation::kSigmoid}});
}

Config to_config(py::handle from) {
  Config to;
  to.source_vocabulary = get<int64_t>(from, "source_vocab_size");
  to.target_vocabulary = get<int64_t>(from, "target_vocab_size");
  to.embedding = get<int64_t>(from, "embedding_size");
  to.hidden = get<int64_t>(from, "hidden_size");
  to.encoder_layers = get<int64_t>(from, "encoder_layers");
  to.directions = get<bool>(from, "bidirectional") ? 2 : 1;
  to.decoder_layers = get<int64_t>(from, "decoder_layers");
  to.conv_layers = get<int64_t>(from, "conv_layers");
  to.taps = get<int64_t>(from, "kernel_size");
  to.encoder_size = get<int64_t>(from, "encoder_size");
  to.features = get<int64_t>(from, "feature_size");
  to.activation = to_activation(from, "activation");
  to.bridge_activation = to_activation(from, "bridge_activation");
  to.attention = get<bool>(from, "attention");
  to.tied = get<bool>(from, "tie_embeddings");
  to.bridge = get<bool>(from, "has_bridge");
  to.input_feeding = get<bool>(from, "input_feeding");
  to.decoder = get<std::string>(from, "decoder");
  to.score = named<Score>(
      from, "attention_score",
      {{"additive", Score::kAdditive}, {"bilinear", Score::kBilinear}, {"dot", Score::kDot}});
  return to;
}

std::shared_ptr<const Shortlist> to_shortlist(py::handle arrays, const Config& config) {
  if (arrays.is_none()) return nullptr;
  Shortlist shortlist{to_ids(arrays.attr("frequent"), config.target_vocabulary),
                      to_ids(arrays.attr("translations"), config.target_vocabulary), 0};
  shortlist.width = shortlist.translations.size() / config.source_vocabulary;
  return std::make_shared<Shortlist>(std::move(shortlist));
}

Options to_options(py::handle from, int64_t vocabulary) {
  Options to;
  to.each_number([&](const char* name, auto& field) {
    field = get<std::decay_t<decltype(field)>>(from, name);
  });
  to.ending = named<Ending>(from, "ending",
                            {{"all", Ending::kAll},
                             {"top", Ending::kTop},
                             {"top-once", Ending::kTopOnce},
                             {"top-and-beam", Ending::kTopAndBeam}});
  to.return_attention = py::bool_(from.attr("return_attention"));
  if (const py::object sampling = from.attr("sampling"); !sampling.is_none()) {
    to.sampling = {get<double>(sampling, "temperature"),
                   get<std::optional<int64_t>>(sampling, "top_k").value_or(vocabulary),
                   get<std::optional<double>>(sampling, "top_p").value_or(1)};
  }
  const Ids banned = get<Ids>(from, "banned");
  check_ids(banned, vocabulary);
  to.banned.resize(vocabulary);
  for (const int32_t token : banned) to.banned[token] = true;
  return to;
}

// A cover_fast.decoding.options.Request.
using RequestTuple =
    std::tuple<Ids, Ids, Ids, decltype(Request::brackets), int64_t, uint64_t, Ids, bool>;

py::list to_python(std::vector<Hypothesis>& hypotheses, const Request& request) {
  py::list list;
  for (auto& [tokens, log_prob, score, finished, attention] : hypotheses) {
    const py::bytes weights(reinterpret_cast<const char*>(attention.data()),
                            attention.size() * sizeof(float));
    attention = Floats();  // so that a call's maps are not all held twice
    list.append(py::make_tuple(tokens, log_prob, score, finished, weights, request.source.size()));
  }
  return list;
}

class Engine {
 public:
  // `members` yields pairs of a config and a dict of arrays, which is emptied as they are packed.
  Engine(const py::iterable& members, const std::string& precision, const py::object& arrays,
         int64_t threads) {
    const Threads pool(threads);
    std::shared_ptr<const Shortlist> shortlist;
    for (const py::handle member : members) {
      const auto [settings, tensors] = member.cast<std::pair<py::object, py::dict>>();
      const Config config = to_config(settings);
      if (models_.empty()) {
        sizes_ = config;
        shortlist = to_shortlist(arrays, config);
      }
      require(config.source_vocabulary == sizes_.source_vocabulary &&
                  config.target_vocabulary == sizes_.target_vocabulary,
              "the vocabularies must be the same");
      models_.push_back(std::make_shared<Model>(config, to_weights(tensors), precision, shortlist));
    }
    require(!models_.empty(), "there must be a model");
  }

  Engine(const Config& sizes, Models models) : sizes_(sizes), models_(std::move(models)) {}

  // Another encoder over this very decoder, so that the two can be timed fairly.
  Engine with_encoder(const py::object& config, const py::dict& tensors) const {
    return {sizes_, {std::make_shared<Model>(to_config(config), to_weights(tensors), *models_[0])}};
  }

  py::list search(std::vector<RequestTuple> requests, py::handle options, bool scoring,
                  int64_t threads) {
    const auto call = std::make_shared<Call>();
    call->options = to_options(options, sizes_.target_vocabulary);
    call->options.scoring = scoring;
    call->batch_size = get<int64_t>(options, "batch_size");
    require(call->batch_size > 0 && threads > 0, "the batch size and the threads must be positive");
    for (auto& [source, prefix, required, brackets, limit, stream, ordered, closed] : requests) {
      check_source(source);
      check_ids(prefix, sizes_.target_vocabulary);
      check_ids(required, sizes_.target_vocabulary);
      check_ids(ordered, sizes_.target_vocabulary);
      call->requests.push_back({std::move(source), std::move(prefix), std::move(required),
                                std::move(brackets), limit, stream, std::move(ordered), closed});
    }
    if (scoring) {
      for (const auto& model : models_) model->output->prepare_to_score();
    }
    {
      const std::shared_ptr<Scheduler> shared = scheduler();
      WithoutGil released;
      shared->run(call, threads, [&] { released.check_signals(); });
    }
    py::list results;
    for (size_t i = 0; i < requests.size(); ++i) {
      results.append(to_python(call->results[i], call->requests[i]));
    }
    return results;
  }

  void encode(const std::vector<Ids>& sources, int64_t threads) const {
    require(!sources.empty(), "there must be a source");
    std::vector<const Ids*> pointers;
    for (const Ids& source : sources) {
      check_source(source);
      pointers.push_back(&source);
    }
    const Threads pool(threads);
    for (const auto& model : models_) model->encode(pointers, [] {});
  }

 private:
  void check_source(const Ids& source) const {
    require(!source.empty(), "a source is empty");
    check_ids(source, sizes_.source_vocabulary);
  }

  // A forked child shares the weights. It abandons its parent's scheduler, which may be locked or
  // in the middle of a step, without destroying it.
  std::shared_ptr<Scheduler> scheduler() {
    if (process_ != getpid()) {
      process_ = getpid();
      if (scheduler_) new std::shared_ptr<Scheduler>(scheduler_);
      scheduler_ = std::make_shared<Scheduler>(models_, are_small(models_));
    }
    return scheduler_;
  }

  Config sizes_{};
  Models models_;
  std::shared_ptr<Scheduler> scheduler_;
  pid_t process_ = 0;
};

Affine to_affine(const FloatArray& weight, const std::optional<FloatArray>& bias) {
  require(weight.ndim() == 2 && weight.size() && (!bias || bias->size() == weight.shape(0)),
          "the weight must be a matrix, with a bias for each row or none");
  const auto read = [rows = weight.unchecked<2>()](int64_t row, int64_t first, int64_t count,
                                                   float* out) {
    std::copy_n(rows.data(row, first), count, out);
  };
  return {weight.shape(0), weight.shape(1), read,
          bias ? Floats(bias->data(), bias->data() + bias->size()) : Floats()};
}

FloatArray apply_layer(const Linear& layer, const FloatArray& x, int64_t threads) {
  require(x.ndim() == 2 && x.shape(1) == layer.depth(), "the input must fit the weight");
  const Threads pool(threads);
  const Inputs inputs(layer.gemm(), to_affine(x, {}));
  FloatArray y({int64_t(x.shape(0)), layer.outputs()});
  layer.apply(inputs[0], x.shape(0), {y.mutable_data(), layer.outputs()});
  return y;
}

}  // namespace

PYBIND11_MODULE(_engine, module) {
  module.def("supported_isas", &supported_isas);
  module.def("active_isa", &active_isa);
  module.def("select_isa", &select_isa);

  py::class_<Engine>(module, "Engine")
      .def(py::init<py::iterable, std::string, py::object, int64_t>())
      .def("with_encoder", &Engine::with_encoder)
      .def("search", &Engine::search)
      .def("encode", &Engine::encode);

  // One layer alone, for the tests of the products.
  py::class_<Linear>(module, "Linear")
      .def(py::init([](const FloatArray& weight, const std::optional<FloatArray>& bias,
                       const std::string& precision) {
        return Linear(gemm_for(precision), to_affine(weight, bias));
      }))
      .def("__call__", &apply_layer, py::arg("x"), py::arg("threads") = 1);

  module.def("multiply_in_registers",
             [](const std::string& precision, int64_t threads, int64_t rounds) {
               return multiply_in_registers(gemm_for(precision), threads, rounds);
             });
  module.def("read_repeatedly", [](const FloatArray& words, int64_t threads, int64_t repeats) {
    read_repeatedly(words.data(), words.size(), threads, repeats);
  });
}

}  // namespace cover_fast::cpu::engine

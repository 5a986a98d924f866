// The engine as Python sees it. Weights arrive as NumPy arrays and are copied.
#include "engine/bindings.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <chrono>
#include <map>
#include <optional>

#include "arguments.h"
#include "engine/search.h"
#include "kernels/isa.h"

namespace cover_fast::cpu::engine {
namespace {

namespace py = pybind11;
using Floats = py::array_t<float, py::array::c_style>;
using Layer = std::pair<Floats, std::optional<Floats>>;

Affine checked(const std::string& name, const Layer& layer, int64_t outputs, int64_t depth) {
  const auto& [weight, bias] = layer;
  if (outputs < 1 || depth < 1 || weight.ndim() != 2 || weight.shape(0) != outputs ||
      weight.shape(1) != depth || (bias && bias->size() != outputs)) {
    throw std::invalid_argument("the model's " + name + " does not have the shape of its config");
  }
  return {weight.data(), bias ? bias->data() : nullptr, outputs, depth};
}

std::unique_ptr<Model> make_model(const py::object& config,
                                  const std::map<std::string, Layer>& layers, bool int8,
                                  bool shortlists) {
  const auto number = [&](const char* name) { return config.attr(name).cast<int64_t>(); };
  const Config sizes{
      number("source_vocab_size"), number("target_vocab_size"),
      number("embedding_size"),    number("hidden_size"),
      number("encoder_layers"),    1 + number("bidirectional"),
      number("decoder_layers"),    number("conv_layers"),
      number("kernel_size"),       parse_activation(config.attr("activation").cast<std::string>()),
      number("attention") != 0,    layers.count("bridge.h") != 0};
  const Source source = [&](const std::string& name, int64_t outputs, int64_t depth) {
    return checked(name, layers.at(name), outputs, depth);
  };
  const py::gil_scoped_release released;
  return std::make_unique<Model>(sizes, source, int8, shortlists);
}

// Runs work(poll) without the GIL, which it takes back a few times a second to look for Ctrl-C.
template <class Work>
auto interruptibly(const Work& work) {
  using Clock = std::chrono::steady_clock;
  auto looked = Clock::now();
  const py::gil_scoped_release released;
  return work([&] {
    if (Clock::now() - looked < std::chrono::milliseconds(100)) return;
    const py::gil_scoped_acquire held;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    looked = Clock::now();
  });
}

py::list search_as_tuples(const Model& model, const Request& request) {
  py::list results;
  for (const auto& found :
       interruptibly([&](const Poll& p) { return search(model, request, p); })) {
    py::list tuples;
    for (const auto& [tokens, log_prob, finished, attention] : found) {
      py::object map = py::none();
      if (!attention.empty()) map = Floats(attention.size(), attention.data());
      tuples.append(py::make_tuple(tokens, log_prob, finished, map));
    }
    results.append(tuples);
  }
  return results;
}

}  // namespace

void bind(py::module_& module) {
  py::class_<Request>(module, "Request")
      .def(py::init<std::vector<Ids>, std::vector<int64_t>, std::vector<Ids>, int64_t, int64_t, Ids,
                    bool>(),
           py::arg("sources"), py::arg("limits"), py::arg("shortlists"), py::arg("beam_size"),
           py::arg("min_length"), py::arg("banned"), py::arg("attention"));

  py::class_<Model>(module, "Model")
      .def(py::init(&make_model))
      .def("search", &search_as_tuples)
      .def("encode",
           [](const Model& model, const std::vector<Ids>& sources) {
             check_sources(model, sources);
             interruptibly([&](const Poll& p) { encode(model, sources, p); });
           })
      .def("score", [](const Model& model, const std::vector<Ids>& sources,
                       const std::vector<Ids>& targets) {
        return interruptibly([&](const Poll& p) { return score(model, sources, targets, p); });
      });

  // One layer alone, for the tests of the products and for the benchmarks' ceilings.
  py::class_<Linear>(module, "Linear")
      .def(py::init([](const Floats& weight, const std::optional<Floats>& bias, bool int8) {
        const Affine layer = checked("layer", {weight, bias}, weight.shape(0), weight.shape(1));
        return Linear(int8 ? int8_products() : kernels().float32, layer);
      }))
      .def("__call__", [](const Linear& layer, const Floats& x) {
        const int64_t rows = x.shape(0), outputs = layer.outputs();
        const float* data = checked("input", {x, {}}, rows, layer.depth()).weight;
        Floats y({rows, outputs});
        layer.apply(dense(data, rows, layer.depth()), {y.mutable_data(), outputs});
        return y;
      });
}

}  // namespace cover_fast::cpu::engine

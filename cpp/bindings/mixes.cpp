#include "common.hpp"
#include "fastshard/dataset/collection.hpp"
#include "fastshard/sampling/mixture.hpp"
#include "fastshard/sampling/weighting.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;

// The usual types are read in place, since a converted copy would double the memory.
template <class T, class... Others>
std::shared_ptr<Shares> shares_from(const py::array& weights, const std::string& owner) {
  if constexpr (sizeof...(Others) > 0) {
    if (!py::isinstance<py::array_t<T>>(weights)) return shares_from<Others...>(weights, owner);
  }
  const py::array_t<T> typed(weights);
  const auto values = typed.template unchecked<1>();
  const WithoutGil unlocked;
  return std::make_shared<Shares>(
      values.shape(0), [&](std::int64_t at) { return static_cast<double>(values(at)); }, owner);
}

py::array_t<double> weights_of(const Shares& shares) {
  py::array_t<double> weights(shares.size());
  double* const values = weights.mutable_data();
  for (std::int64_t at = 0; at < shares.size(); ++at) values[at] = shares.weight(at);
  return weights;
}

double least_share_of(const Shares& shares) {
  std::int64_t least = shares.total();
  for (std::int64_t at = 0; at < shares.size(); ++at) {
    if (shares.length(at) > 0) least = std::min(least, shares.length(at));
  }
  return static_cast<double>(least) / static_cast<double>(shares.total());
}

double largest_share_of(const Shares& shares) {
  std::int64_t largest = 0;
  for (std::int64_t at = 0; at < shares.size(); ++at) largest = std::max(largest, shares.length(at));
  return static_cast<double>(largest) / static_cast<double>(shares.total());
}

void bind_weights(py::module_& module) {
  py::class_<Shares, std::shared_ptr<Shares>>(module, "Shares")
      .def(py::init(&shares_from<float, std::int64_t, std::int32_t, double>), "weights"_a, "owner"_a)
      .def("__len__", &Shares::size)
      .def(
          "share",
          [](const Shares& shares, std::int64_t at) {
            if (at < 0 || at >= shares.size()) throw py::index_error("There is no such weight.");
            return static_cast<double>(shares.length(at)) / static_cast<double>(shares.total());
          },
          "at"_a)
      .def("least_share", least_share_of)
      .def("largest_share", largest_share_of)
      .def("weights", weights_of)
      .def_property_readonly("fingerprint", &Shares::fingerprint);
}

}  // namespace

void bind_mixes(py::module_& module) {
  bind_weights(module);
  py::class_<Drawing>(module, "Drawing")
      .def(py::init<std::uint64_t, bool, std::int64_t, bool, bool>(), "seed"_a, "shuffle"_a, "run_length"_a,
           "by_source"_a, "repacks"_a)
      .def(
          "seed_within",
          [](const Drawing& drawing, std::int64_t source) {
            return Mixture::drawing_within(drawing, source).seed;
          },
          "source"_a)
      .def(
          "seed_of_member",
          [](const Drawing& drawing, std::int64_t member) {
            return Collection::seed_of_member(drawing.seed, member);
          },
          "member"_a);
  py::class_<Mixture>(module, "Mixture")
      .def(py::init([](const Shares& shares, const std::vector<std::pair<std::int64_t, bool>>& given,
                       std::int64_t length, const Drawing& drawing) {
             std::vector<Mixture::Source> sources;
             sources.reserve(given.size());
             for (const auto& [size, is_mix] : given) sources.push_back({size, is_mix});
             return std::make_unique<Mixture>(shares, sources, length, drawing);
           }),
           "shares"_a, "sources"_a, "length"_a, "drawing"_a)
      .def(
          "locate",
          [](const Mixture& mixture, std::int64_t place, std::int64_t epoch) {
            Drawn drawn{};
            mixture.locate({&place, 1}, epoch, {&drawn, 1});
            return py::make_tuple(drawn.source, drawn.index, drawn.lap);
          },
          "place"_a, "epoch"_a);
  py::class_<Weighting>(module, "Weighting")
      .def(py::init<std::shared_ptr<Shares>, std::int64_t, Drawing>(), "shares"_a, "length"_a, "drawing"_a)
      .def(
          "locate",
          [](const Weighting& weighting, std::int64_t place, std::int64_t epoch) {
            return py::make_tuple(0, weighting.sample_at(place, epoch), epoch);
          },
          "place"_a, "epoch"_a);
  py::reinterpret_borrow<py::class_<Collection>>(module.attr("Collection"))
      .def_static(
          "mix",
          [](std::vector<Collection> collections, const std::shared_ptr<Shares>& shares,
             std::int64_t length) { return Collection::mix(std::move(collections), shares, length); },
          "collections"_a, "shares"_a, "length"_a)
      .def(
          "weighted",
          [](const Collection& collection, const std::shared_ptr<Shares>& shares, std::int64_t length) {
            return collection.weighted(shares, length);
          },
          "shares"_a, "length"_a)
      .def(
          "packed",
          [](const Collection& collection, std::int64_t length, bool split) {
            const WithoutGil unlocked;
            return collection.packed(length, split);
          },
          "length"_a, "split"_a)
      .def_property_readonly("packed_length",
                             [](const Collection& collection) { return collection.rows().length; })
      .def_property_readonly("chunk_samples", &Collection::chunk_samples)
      .def("drawn", &Collection::drawn, "drawing"_a)
      .def_property_readonly("changes_with_epoch", &Collection::changes_with_epoch);
}

}  // namespace fastshard::bindings

#include "fastshard/assembly/batch_form.hpp"

#include "fastshard/cpu/blanker.hpp"

namespace fastshard {
namespace {

// The size of a crop of pictures or volumes that is too large for a sample, or else 0. That of a length cuts
// only what is longer.
std::int64_t unmet_crop(const Augment& views, const FieldLayout& field, const Axis& axis,
                        Varying::Wholes whole) {
  if (!axis.varying) return 0;
  const Varying& rule = *axis.varying;
  const std::int64_t extent = rule.picture(whole).extent;
  if (extent < rule.centre_crop) return rule.centre_crop;
  const std::optional<Size> crop = views.each()[field.view % views.each().size()].crop;
  const bool must_fit = crop && crop->height > 0 && !rule.rescaled;
  return must_fit && extent + 2 * axis.pad() < rule.random_crop ? rule.random_crop : 0;
}

}  // namespace

BatchForm::BatchForm(const Collection& collection, const std::vector<const PreparedDataset*>& prepared,
                     Collation collation, const Grouping* budget, const Kernels& kernels)
    : collection_(collection),
      prepared_(prepared),
      collation_(std::move(collation)),
      types_(prepared[0]->types),
      open_(types_.size()) {
  unite_datasets(kernels);
  while (first_open_ < open_.size() && open_[first_open_] == 0) ++first_open_;
  check();
  if (collation_.apart) collation_ = {.budget = collation_.budget, .apart = true};
  needs_layout_ = needs_layout_ || packed_length() > 0 || collation_.budget > 0 ||
                  (collation_.kind != Collation::Kind::stacked && first_open_ < open_.size());
  check_sizes_to_pad_to();
  measure(budget);
}

void BatchForm::unite_datasets(const Kernels& kernels) {
  for (const PreparedDataset* each : prepared_) {
    const auto has_info = [&](const Output& output) {
      return output.info == info(&output - each->regions.outputs().data()) || output.info < Info::offsets;
    };
    if (!go_together(each->types, types_) || !std::ranges::all_of(each->regions.outputs(), has_info)) {
      refuse("Joined datasets must give the same samples, but one gives ", text_of(prepared_[0]->types),
             " and another ", text_of(each->types), ". Make them agree with fields.");
    }
    for (std::size_t output = 0; output < types_.size(); ++output) {
      TensorType& type = types_[output];
      for (std::size_t axis = 0; axis < type.shape.size(); ++axis)
        type.varying |= std::uint64_t{type.shape[axis] != each->types[output].shape[axis]} << axis;
      std::ranges::transform(type.shape, each->types[output].shape, type.shape.begin(), std::ranges::max);
      type.varying |= each->types[output].varying;
      open_[output] |= each->regions.shapes()[output].open();
      const Output& own = each->regions.outputs()[output];
      Blanks& blanks = blanks_.emplace_back();
      crops_may_not_fit_ =
          crops_may_not_fit_ || (own.layout && std::ranges::any_of(own.layout->axes, [&](const Axis& axis) {
                                   return axis.varying && unmet_crop(each->regions.augment(), *own.layout,
                                                                     axis, axis.varying->smallest()) > 0;
                                 }));
      // -1 is no sample's number, source, seed or step.
      const double blank =
          own.layout ? own.layout->blank : (own.info < Info::shape && own.info != Info::matrix ? -1 : 0);
      if (blank != 0) blanks.blank = element_of(blank, type.dtype, kernels);
      if (own.layout && own.layout->first) blanks.first = element_of(*own.layout->first, type.dtype, kernels);
      needs_layout_ = needs_layout_ || type.varying != 0 || blanks.first || own.info == Info::offsets ||
                      own.info == Info::longest;
    }
  }
}

void BatchForm::check() const {
  const auto& [kind, multiple, to, left, budget, apart] = collation_;
  const auto changes_lengths = [&](const Augment& augment) {
    return !augment.pad.empty() || augment.resizes() || (collection_.rows().split && augment.moves());
  };
  if (multiple < 1 ||
      std::ranges::any_of(to, [&](std::int64_t size) { return size < 1 || size % collation_.multiple != 0; }))
    refuse("Padded's multiple and to must be positive, and to a multiple of the first.");
  if (packed_length() > 0 && kind != Collation::Kind::stacked)
    refuse("Packed rows have one length, and need no batching. Leave it out.");
  if (packed_length() > 0 && std::ranges::any_of(prepared_[0]->regions.augment().each(), changes_lengths))
    refuse(
        "Packs are laid out from the stored lengths, which this augment would change or, with split=True, "
        "cut otherwise in each row. Leave its pad, area or crop out, or use batching=.");
  const bool needs_axis =
      packed_length() > 0 || kind == Collation::Kind::joined || multiple > 1 || !to.empty();
  if (needs_axis && first_open_ == open_.size())
    refuse(
        "These samples have one shape, so there is no axis to pad, join or pack along. Call that axis L in "
        "layout, or leave batching or augment's crop out. To pad pictures of one size, give the dataset "
        "patches=Tiles(size) with the larger size, and the field a pad.");
  for (std::size_t output = 0; output < open_.size(); ++output) {
    const int axes = std::popcount(open_[output]);
    const std::string& label = prepared_[0]->regions.shapes()[output].label();
    if (axes > 1 && (kind == Collation::Kind::joined || packed_length() > 0))
      refuse("Samples are joined along the one axis that varies, and ", label, " varies along ", axes,
             ". Use Padded, or crop or resize.");
    if (info(output) == Info::matrix && left && first_open_ < open_.size())
      refuse(
          "Info('matrix') counts from a sample's own corner, which padding on the left would move. Pad on "
          "the right.");
    if (axes > 0 && to.size() > 1 && std::ssize(to) != axes)
      refuse("Padded's to has ", to.size(), " sizes, and ", label, " varies along ", axes,
             " axes. Give one number, or one for each.");
  }
}

// A subset may have left the longer samples out.
void BatchForm::check_sizes_to_pad_to() const {
  for (std::size_t output = 0; !collation_.to.empty() && output < types_.size(); ++output) {
    for (std::size_t axis = 0; axis < types_[output].shape.size(); ++axis) {
      const std::int64_t size = padded(output, axis, types_[output].shape[axis]);
      for (std::int64_t index = 0; size < types_[output].shape[axis] && index < collection_.size(); ++index) {
        if (const Pick pick = collection_.pick(index); shape(pick, output).extent(axis, pick.sample) > size)
          refuse_longer(output, pick);
      }
    }
  }
}

void BatchForm::refuse_longer(std::size_t output, const Pick& pick) const {
  const OutputShape& own = shape(pick, output);
  refuse("Sample ", pick.sample, " (", own.describe(pick.sample), ") has the shape ", own.of(pick.sample),
         " in ", own.label(), ", which exceeds Padded's to of ", collation_.to,
         ". Raise it, cut the sample with steps=slice(0, n) or take, or leave it out with a Subset.");
}

void BatchForm::check_crops(const Pick& pick) const {
  const PreparedDataset& prepared = *prepared_[pick.dataset];
  const Scenes& scenes = prepared.dataset.scenes();
  for (const Output& output : prepared.regions.outputs()) {
    if (!output.layout) continue;
    const FieldLayout& field = *output.layout;
    for (const Axis& axis : field.axes) {
      if (!axis.varying) continue;
      const Varying::Wholes whole = axis.wholes_in(scenes, *field.array, pick.sample);
      if (const std::int64_t crop = unmet_crop(prepared.regions.augment(), field, axis, whole); crop > 0) {
        refuse("A crop of ", crop, " along ", axis.name, " does not fit sample ", pick.sample, " (",
               scenes.describe(*field.array, pick.sample), "), which has ",
               axis.varying->picture(whole).extent, " in ", field.label,
               ". Choose a smaller crop, leave the sample out with a Subset, or give the dataset patches=, "
               "which are padded where they do not fit.");
      }
    }
  }
}

std::int64_t BatchForm::padded(std::size_t output, std::size_t axis, std::int64_t extent) const {
  if (collation_.kind != Collation::Kind::padded || (open_[output] >> axis & 1) == 0) return extent;
  const Shape& to = collation_.to;
  if (to.empty()) return (extent + collation_.multiple - 1) / collation_.multiple * collation_.multiple;
  return to[std::popcount(open_[output] & ((std::uint64_t{1} << axis) - 1)) % to.size()];
}

std::size_t BatchForm::leader(std::size_t output) const {
  const bool counts = info(output) == Info::offsets || info(output) == Info::longest;
  return counts ? prepared_[0]->dataset.outputs()[output].model : first_open_;
}

std::vector<TensorType> BatchForm::row_types() const {
  std::vector<TensorType> rows = types_;
  for (std::size_t output = 0; packed_length() > 0 && output < rows.size(); ++output) {
    if (info(output) == Info::offsets || info(output) == Info::longest) continue;
    Shape& extents = rows[output].shape;
    if (open_[output] == 0) extents.insert(extents.begin(), 0);
    extents[open_[output] == 0 ? 0 : std::countr_zero(open_[output])] = packed_length();
    rows[output].varying = 0;
  }
  return rows;
}

void BatchForm::measure(const Grouping* budget) {
  typical_samples_ = budget != nullptr ? budget->samples() / std::max<std::int64_t>(budget->count(), 1) + 1
                                       : collection_.rows().typical_samples;
  const std::int64_t most_samples =
      budget != nullptr ? std::max<std::int64_t>(budget->most_samples(), 1) : collection_.rows().most_samples;
  const std::int64_t segments =
      most_samples + (collection_.rows().split ? 1 : most_samples);  // With padding.
  const bool is_full = packed_length() > 0 || !collation_.to.empty() || !needs_layout_;
  const std::int64_t growth = budget == nullptr && collation_.kind == Collation::Kind::padded ? 3 : 1;
  std::vector<TensorType> rows = row_types();
  for (std::size_t output = 0; output < rows.size(); ++output) {
    TensorType& row = rows[output];
    for (std::size_t axis = 0; axis < row.shape.size(); ++axis) {
      if (budget != nullptr && (open_[output] >> axis & 1) != 0) row.shape[axis] = 1;
      if (budget == nullptr) row.shape[axis] = padded(output, axis, row.shape[axis]);
    }
    const std::int64_t times =
        budget == nullptr ? 1 : (open_[output] != 0 ? collation_.budget : most_samples);
    const std::int64_t bytes = row_bytes_.emplace_back(
        info(output) == Info::offsets ? 4 * (segments + 1) : checked_product(times, row.bytes()));
    std::int64_t typical = 0;
    for (const PreparedDataset* each : prepared_)
      typical = std::max(typical, each->regions.shapes()[output].typical_bytes());
    typical_bytes_ += is_full ? bytes : std::min(bytes, typical * typical_samples_ * growth);
    if (open_[output] > 1 && !collation_.apart) scratch_bytes_ += types_[output].bytes();
  }
}

std::string BatchForm::unequal(std::size_t output, const Pick& first, const Pick& second) const {
  for (const Pick& pick : {first, second}) check_crops(pick);  // Which would be the cause.
  const auto text = [&](const Pick& pick) {
    const OutputShape& own = shape(pick, output);
    return concat(own.of(pick.sample), " in sample ", pick.sample, " (", own.describe(pick.sample), ')');
  };
  return concat("Samples of unequal shape cannot be stacked: ", shape(first, output).label(), " is ",
                text(first), " and ", text(second),
                ". Give the loader batching=Padded() or batching=Joined(), a collate_fn or batch_size=1; "
                "wrap the dataset in Packed; ",
                "or give them one shape with crop, resize or patches.");
}

std::string BatchForm::obstacle_to_stacking() const {
  if (collation_.kind != Collation::Kind::stacked || collation_.apart || packed_length() > 0) return {};
  for (std::size_t output = 0; output < types_.size(); ++output) {
    for (std::size_t axis = 0; axis < types_[output].shape.size(); ++axis) {
      for (std::int64_t index = 1; types_[output].varies(axis) && index < collection_.size(); ++index) {
        const Pick first = collection_.pick(0);
        const Pick other = collection_.pick(index);
        if (shape(first, output).extent(axis, first.sample) !=
            shape(other, output).extent(axis, other.sample))
          return unequal(output, first, other);
      }
    }
  }
  return {};
}

}  // namespace fastshard

#include "fastshard/dataset/packed_rows.hpp"

namespace fastshard {
namespace {

// A section's last pack is half empty, and its samples are all that can meet.
constexpr std::int64_t least_section_samples = 1 << 15;
constexpr std::int64_t least_section_packs = 1 << 10;
constexpr std::int64_t samples_per_mark = 8;
constexpr std::int64_t max_packed_length = 1 << 30;

std::vector<const std::vector<OutputShape>*> shapes_in(const Collection& collection) {
  std::vector<const std::vector<OutputShape>*> shapes;
  for (const auto& dataset : collection.datasets()) {
    if (!go_together(dataset->types(), collection.datasets()[0]->types())) {
      refuse("Packed datasets must give the same samples, but one gives ",
             text_of(collection.datasets()[0]->types()), " and another ", text_of(dataset->types()),
             ". Make them agree with fields.");
    }
    shapes.push_back(&dataset->shapes());
  }
  return shapes;
}

// Whole samples are packed in stored order, so that a section's reads stay close together.
Collection to_be_packed(const Collection& samples, bool split) {
  if (samples.changes_with_epoch()) {
    refuse(
        "A Mix or Weighted draws other lengths in each epoch, so its packs could not be counted, and packs "
        "cannot be ",
        "packed again. Pack each source, and mix the Packed datasets, whose weights count packs.");
  }
  if (samples.size() == 0) refuse("There are no samples to pack.");
  const std::vector<std::int64_t> order = split ? std::vector<std::int64_t>{} : samples.stored_order();
  return order.empty() ? samples : samples.subset(order);
}

}  // namespace

// The samples in the order in which they run from row to row. Block shuffle moves runs of them.
class PackedRows::Stream {
 public:
  Stream(const PackedRows& packed_rows, const Drawing& drawing, std::optional<std::uint64_t> key)
      : count_(packed_rows.samples_.size()),
        run_(std::clamp<std::int64_t>(drawing.run_length * (count_ / packed_rows.rows() + 1), 1, count_)),
        key_(key),
        runs_(count_ / run_, key.value_or(0)) {}

  LruCache<Marks>::Key name() const { return {key_.value_or(0), key_ ? run_ : 0}; }
  // Returns how many of the samples from `place` on there are.
  std::int64_t fill(std::int64_t place, std::span<std::int64_t> indices) const {
    indices = indices.first(std::min(std::ssize(indices), count_ - place));
    std::iota(indices.begin(), indices.end(), place);
    if (key_ && run_ == 1) runs_.apply(indices.data(), std::ssize(indices));
    for (std::int64_t& index : indices.first(key_ && run_ > 1 ? indices.size() : 0)) {
      const std::int64_t run = index / run_;
      const std::int64_t first = (run < count_ / run_ ? runs_(run) : run) * run_;
      index = first + Permutation(std::min(run_, count_ - first), key_.value_or(0) + first, 4)(index % run_);
    }
    return std::ssize(indices);
  }

 private:
  std::int64_t count_;
  std::int64_t run_;
  std::optional<std::uint64_t> key_;
  Permutation runs_;
};

PackedRows::PackedRows(const Collection& samples, std::int64_t length, bool split)
    : samples_(to_be_packed(samples, split)), length_(length), lengths_(samples_, shapes_in(samples_)) {
  if (length < 1 || length > max_packed_length)
    refuse("Packed's length must be from 1 to 2^30, got ", length, '.');
  if (lengths_.most() == 0 || lengths_.has_several_axes()) {
    refuse("Packed lays samples end to end along the one axis that varies, and ",
           lengths_.most() == 0 ? "none does" : "several do",
           ". Give the dataset sequences=, or call that axis L in layout; give any other one size with crop "
           "or resize.");
  }
  if (split) {
    measure_for_splitting();
  } else {
    const std::int64_t section =
        std::max(least_section_samples, least_section_packs * (length / lengths_.typical()));
    fingerprint_ = packs_
                       .emplace(lengths_.sizes(length, "Packed's length of ", "Give split=True"),
                                Grouping::Kind::packs, length, section)
                       .fingerprint();
  }
  fingerprint_ = derive_key(derive_key(fingerprint_, length), samples_.fingerprint());
}

void PackedRows::measure_for_splitting() {
  std::vector<std::vector<std::pair<const OutputShape*, std::size_t>>> sides;  // By dataset.
  for (const auto& dataset : samples_.datasets()) {
    auto& own = sides.emplace_back();
    for (std::size_t output = 0; output < dataset->shapes().size(); ++output) {
      const OutputShape& shape = dataset->shapes()[output];
      for (std::size_t axis = 0; dataset->outputs()[output].layout && axis < shape.axes().size(); ++axis) {
        const bool open = (lengths_.open()[output] >> axis & 1) != 0;
        if (open ? !shape.type().varies(axis) : shape.axes()[axis].varying.has_value()) {
          refuse("split=True needs fields that vary along the packed axis alone, and ", shape.label(),
                 " does not. Samples of one ", "length need no packing: cut them with window or patches.");
        }
        if (open) own.emplace_back(&shape, axis);
      }
    }
  }
  for (std::int64_t index = 0; index < samples_.size(); ++index) {
    const Pick pick = samples_.pick(index);
    const auto& own = sides[pick.dataset];
    const std::int64_t length = own[0].first->extent(own[0].second, pick.sample);
    for (const auto& [shape, axis] : std::span(own).subspan(1)) {
      if (shape->extent(axis, pick.sample) == length) continue;
      refuse("split=True cuts all fields of a sample at one place, so they need one length. ",
             lengths_.describe(index), ", and another field is shorter.");
    }
    total_ += length;
    fingerprint_ += mix(index) * (2 * length + 1);
  }
  if (total_ == 0) refuse("There is nothing to pack: all samples are empty.");
}

std::int64_t PackedRows::neighbours() const {
  return packs_ && packs_->section_starts().size() > 2
             ? packs_->count() / (std::ssize(packs_->section_starts()) - 1)
             : 1;
}

void PackedRows::fill(std::int64_t row, const Drawing& drawing, std::int64_t epoch,
                      std::vector<std::int64_t>& indices, std::vector<Interval>& pieces) const {
  const std::optional<std::uint64_t> key =
      drawing.shuffle || drawing.repacks ? std::optional(epoch_key(drawing.seed, epoch, Purpose::groups))
                                         : std::nullopt;
  if (packs_) {
    // Block shuffle takes consecutive rows, and in their own order those are alike.
    const std::int64_t* const starts = &packs_->section_starts()[packs_->section_of(row)];
    if (key) row = starts[0] + Permutation(starts[1] - starts[0], ~*key + starts[0], 4)(row - starts[0]);
    packs_->deal(row, key, indices);
    pieces.resize(pieces.size() + indices.size());
    return;
  }
  const Stream stream(*this, drawing, key);
  const std::int64_t bytes = 8 * (samples_.size() / samples_per_mark + 1) + 256;
  const Marks marks = marks_.get(std::max<std::int64_t>(2 * bytes, 1 << 20)).get(stream.name(), bytes, [&] {
    auto made = std::make_shared<std::vector<std::int64_t>>();
    made->reserve(bytes / 8);
    std::array<std::int64_t, 8 * samples_per_mark> some;
    for (std::int64_t place = 0, start = 0; place < samples_.size(); place += std::ssize(some)) {
      const std::int64_t count = stream.fill(place, some);
      for (const std::int64_t index : std::span(some).first(count)) lengths_.prefetch(index);
      for (std::int64_t i = 0; i < count; ++i) {
        if (i % samples_per_mark == 0) made->push_back(start);
        start += lengths_.of(some[i]);
      }
    }
    return made;
  });
  const Interval wanted{row * length_, std::min(length_, total_ - row * length_)};
  const std::int64_t mark = std::ranges::upper_bound(*marks, wanted.start) - marks->begin() - 1;
  std::array<std::int64_t, samples_per_mark> some;
  for (std::int64_t place = mark * samples_per_mark, start = (*marks)[mark]; start < wanted.end();
       place += samples_per_mark) {
    const std::span<const std::int64_t> next = std::span(some).first(stream.fill(place, some));
    for (const std::int64_t index : next) lengths_.prefetch(index);
    for (const std::int64_t index : next) {
      const std::int64_t from = std::exchange(start, start + lengths_.of(index));
      const std::int64_t first = std::max(from, wanted.start);
      if (first >= std::min(start, wanted.end())) continue;
      indices.push_back(index);
      pieces.push_back({first - from, std::min(start, wanted.end()) - first});
    }
  }
}

}  // namespace fastshard

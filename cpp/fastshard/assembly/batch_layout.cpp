#include "fastshard/assembly/batch_layout.hpp"

#include <cstring>

#include "fastshard/store/box_copy.hpp"

namespace fastshard {
namespace {

bool is_total(Info info) { return info == Info::offsets || info == Info::longest; }

// Or 0.
std::size_t last_of(std::uint64_t axes) { return std::max<int>(std::bit_width(axes), 1) - 1; }

std::int64_t product_of(std::span<const std::int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies());
}

}  // namespace

BatchLayout::BatchLayout(const BatchForm& form, Picks picks, std::int64_t rows)
    : form_(form),
      picks_(std::move(picks)),
      rows_(rows),
      length_(form.packed_length()),
      apart_(form.collation().apart),
      left_(form.collation().left),
      outputs_(form.types().size()) {
  picks_.indices = {};
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    for (const Pick& pick : std::span(picks_.drawn).first(form.open(output) != 0 ? picks_.drawn.size() : 0))
      form.shape(pick, output).prefetch(pick.sample);
    if (form.open(output) != 0) outputs_[output].shape = measure(output);
  }
  if (length_ > 0) align_fields();
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    if (form.open(output) != 0) lay_out(output);
  }
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    if (form.open(output) == 0) is_total(form.info(output)) ? count_positions(output) : lay_out(output);
    Placing& own = outputs_[output];
    if (own.tensors.empty()) continue;
    own.bytes = own.tensors.back().offset +
                element_count(own.tensors.back().shape) * size_of(form.types()[output].dtype);
    if (own.bytes > std::max<std::int64_t>(rows, 1) * form.row_bytes()[output])
      throw std::logic_error("A batch is larger than was planned.");
  }
}

std::int64_t BatchLayout::extent(std::int64_t sample, std::size_t output, std::size_t axis) const {
  const Pick& pick = picks_.drawn[sample];
  return form_.shape(pick, output)
      .extent(axis, pick.sample, picks_.pieces.empty() ? 0 : picks_.pieces[sample].extent);
}

// Notes each sample's extents, and returns the largest.
Shape BatchLayout::measure(std::size_t output) {
  Placing& own = outputs_[output];
  const std::uint64_t open = form_.open(output);
  const std::size_t last = last_of(open);
  Shape shape = form_.types()[output].shape;
  own.spots.assign(picks_.size(), {0, 1, 1});
  if (std::popcount(open) > 1) own.extents.resize(picks_.size() * last);
  const bool stacks = form_.collation().kind == Collation::Kind::stacked && !apart_ && length_ == 0;
  for (std::size_t axis = 0; open >> axis != 0; ++axis) {
    if ((open >> axis & 1) == 0 && own.extents.empty()) continue;
    shape[axis] = 0;
    for (std::int64_t sample = 0; sample < picks_.size(); ++sample) {
      const std::int64_t found = extent(sample, output, axis);
      if (stacks && sample > 0 && found != shape[axis])
        refuse(form_.unequal(output, picks_.drawn[0], picks_.drawn[sample]));
      if (!form_.collation().to.empty() && found > form_.padded(output, axis, found))
        form_.refuse_longer(output, picks_.drawn[sample]);
      (axis == last ? own.spots[sample].positions : own.extents[sample * last + axis]) = found;
      shape[axis] = std::max(shape[axis], found);
    }
    shape[axis] = form_.padded(output, axis, shape[axis]);
  }
  own.position_bytes =
      product_of(std::span(shape).subspan(open != 0 ? last + 1 : 0)) * size_of(form_.types()[output].dtype);
  own.slot.assign(shape.begin(), shape.begin() + last);
  return shape;
}

// A packed sample starts at one place in all its fields, so the shorter ones are padded to the longest.
void BatchLayout::align_fields() {
  rooms_.assign(picks_.size(), 0);
  for (const Placing& own : outputs_) {
    for (std::size_t sample = 0; sample < own.spots.size(); ++sample)
      rooms_[sample] = std::max(rooms_[sample], own.spots[sample].positions);
  }
}

void BatchLayout::lay_out(std::size_t output) {
  Placing& own = outputs_[output];
  Shape shape = form_.open(output) != 0 ? std::move(own.shape) : measure(output);
  if (length_ > 0) return lay_out_packed(output, std::move(shape));
  if (apart_) return lay_out_apart(output);
  const bool open = form_.open(output) != 0;
  const bool joins = open && form_.collation().kind == Collation::Kind::joined;
  const std::size_t last = own.slot.size();
  const std::int64_t slot_bytes = element_count(shape) * size_of(form_.types()[output].dtype);
  std::int64_t at = 0;
  for (Spot& spot : own.spots) {
    spot.room = joins || !open ? spot.positions : shape[last];
    spot.offset = at * (joins ? own.position_bytes : slot_bytes);
    at += joins ? spot.room : 1;
  }
  if (joins) shape[last] = at;
  own.strides = dense_strides(shape, size_of(form_.types()[output].dtype));
  own.in_place = own.extents.empty() && product_of(own.slot) == 1;
  if (!joins) shape.insert(shape.begin(), at);
  own.tensors = {{0, std::move(shape)}};
}

void BatchLayout::lay_out_apart(std::size_t output) {
  Placing& own = outputs_[output];
  const std::size_t last = own.slot.size();
  Shape shape = form_.types()[output].shape;
  for (std::int64_t sample = 0, offset = 0; sample < picks_.size(); offset += dense_bytes(sample++, output)) {
    Spot& spot = own.spots[sample];
    spot = {offset, spot.positions, spot.positions};
    if (form_.open(output) != 0) shape[last] = spot.positions;
    if (!own.extents.empty()) std::copy_n(&own.extents[sample * last], last, shape.begin());
    own.tensors.push_back({offset, shape});
  }
}

// A row's last sample has its padding.
void BatchLayout::lay_out_packed(std::size_t output, Shape shape) {
  Placing& own = outputs_[output];
  own.spreads = form_.open(output) == 0;
  if (own.spreads) {
    shape.insert(shape.begin(), 0);
    own.spots = outputs_[form_.leader(output)].spots;
  }
  shape[own.slot.size()] = length_;
  const std::int64_t size = size_of(form_.types()[output].dtype);
  const std::int64_t row_bytes = element_count(shape) * size;
  own.strides = dense_strides(shape, size);
  own.in_place = !own.spreads && product_of(own.slot) == 1;
  for (std::int64_t row = 0; row < rows_; ++row) {
    std::int64_t at = 0;
    for (std::int64_t sample = picks_.start(row); sample < picks_.start(row + 1); at += rooms_[sample++]) {
      Spot& spot = own.spots[sample];
      spot = {row * row_bytes + at * own.position_bytes, spot.positions, rooms_[sample]};
    }
    if (at > length_) throw std::logic_error("A pack is longer than was planned.");
    own.spots[picks_.start(row + 1) - 1].room += length_ - at;
    if (apart_) own.tensors.push_back({row * row_bytes, shape});
  }
  shape.insert(shape.begin(), rows_);
  if (!apart_) own.tensors = {{0, std::move(shape)}};
}

// Padding is a segment of its own, so that attention keeps it apart. Beside it an empty sample is none.
void BatchLayout::count_positions(std::size_t output) {
  Placing& own = outputs_[output];
  const bool lists = form_.info(output) == Info::offsets;
  const std::size_t leader = form_.leader(output);
  const bool pads = length_ > 0 || form_.collation().kind == Collation::Kind::padded;
  if (length_ > 0 && form_.open(leader) == 0)
    refuse("Info('offsets') and Info('longest') of packed rows need an array that varies.");
  const auto add = [&](std::int64_t positions) {
    if (pads && positions == 0) return;
    if (own.offsets.back() + positions > INT32_MAX)
      refuse("Info('offsets') is int32, and this batch has more than 2^31 positions. Make smaller batches.");
    own.offsets.push_back(static_cast<std::int32_t>(own.offsets.back() + positions));
    own.longest.back() = std::max(own.longest.back(), positions);
  };
  const auto start_of = [&](std::int64_t at) { return length_ > 0 ? picks_.start(at) : at; };
  const std::int64_t tensors = apart_ ? size() : 1;
  const std::int64_t each = apart_ ? 1 : size();
  for (std::int64_t tensor = 0; tensor < tensors; ++tensor) {
    const std::int64_t first = std::ssize(own.offsets);
    own.offsets.push_back(0);
    own.longest.push_back(0);
    for (std::int64_t sample = start_of(tensor); sample < start_of(tensor + each); ++sample) {
      const std::int64_t fixed = form_.shape(picks_.drawn[sample], output).counted();
      const Spot spot = form_.open(leader) != 0 ? outputs_[leader].spots[sample] : Spot{0, fixed, fixed};
      const std::int64_t padding = spot.room - spot.positions;
      if (left_ && padding > 0) add(padding);
      add(spot.positions);
      if (!left_ && padding > 0) add(padding);
    }
    own.tensors.push_back(lists ? Tensor{4 * first, {std::ssize(own.offsets) - first}}
                                : Tensor{8 * tensor, {}});
  }
  if (lists) own.longest.clear();
  own.spots.assign(picks_.size(), {0, 0, 0});
}

void BatchLayout::write_totals(std::span<std::byte* const> buffers) const {
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    const Placing& own = outputs_[output];
    if (!is_total(form_.info(output)) || own.bytes == 0) continue;
    std::memcpy(buffers[output],
                form_.info(output) == Info::offsets ? static_cast<const void*>(own.offsets.data())
                                                    : own.longest.data(),
                own.bytes);
  }
}

std::int64_t BatchLayout::dense_bytes(std::int64_t sample, std::size_t output) const {
  const Placing& own = outputs_[output];
  if (own.spreads) return own.position_bytes;
  const std::span<const std::int64_t> outer =
      own.extents.empty() ? own.slot
                          : std::span(own.extents).subspan(sample * own.slot.size(), own.slot.size());
  return product_of(outer) * own.spots[sample].positions * own.position_bytes;
}

// Along the first open axis, or else the first.
BatchLayout::Settling::First BatchLayout::first_runs(std::int64_t sample, std::size_t output) const {
  const std::optional<Element>& first = form_.blanks(picks_.drawn[sample], output).first;
  const std::int64_t bytes = first ? dense_bytes(sample, output) : 0;
  if (!first || bytes == 0) return {};
  const std::size_t axis = form_.open(output) == 0 ? 0 : std::countr_zero(form_.open(output));
  const std::int64_t times = product_of(std::span(form_.types()[output].shape).first(axis));
  return {*first, times, bytes / times, bytes / times / extent(sample, output, axis)};
}

void BatchLayout::scatter(std::int64_t sample, std::size_t output, std::size_t axis, const std::byte*& from,
                          std::byte* to) const {
  const Placing& own = outputs_[output];
  const bool innermost = axis == own.slot.size();
  const std::int64_t room = innermost ? own.spots[sample].room : own.slot[axis];
  const std::int64_t count =
      innermost ? own.spots[sample].positions
                : (own.extents.empty() ? room : own.extents[sample * own.slot.size() + axis]);
  const std::int64_t stride = innermost ? own.position_bytes : own.strides[axis];
  std::byte* const start = left_ ? to + (room - count) * stride : to;
  if (room > count) {
    std::byte* const rest = left_ ? to : to + count * stride;
    const std::int64_t size = size_of(form_.types()[output].dtype);
    if (length_ > 0 && form_.info(output) == Info::positions) {
      std::iota(reinterpret_cast<std::int64_t*>(rest), reinterpret_cast<std::int64_t*>(rest) + room - count,
                0);
    } else {
      repeat_element(form_.blanks(picks_.drawn[sample], output).blank.data(), size,
                     (room - count) * stride / size, rest);
    }
  }
  if (own.spreads) return repeat_element(from, stride, count, start);
  for (std::int64_t entry = 0; !innermost && entry < count; ++entry)
    scatter(sample, output, axis + 1, from, start + entry * stride);
  if (innermost && !own.in_place && count > 0)
    std::memcpy(start, std::exchange(from, from + count * stride), count * stride);
}

void BatchLayout::settle(std::int64_t sample, std::size_t output, std::byte* dense, std::byte* buffer) const {
  const Placing& own = outputs_[output];
  const Spot& spot = own.spots[sample];
  if (form_.blanks(picks_.drawn[sample], output).first) {
    const auto [element, times, pitch, bytes] = first_runs(sample, output);
    const std::int64_t size = size_of(form_.types()[output].dtype);
    for (std::int64_t run = 0; run < times; ++run)
      repeat_element(element.data(), size, bytes / size, dense + run * pitch);
  }
  const std::byte* from = dense;
  if (!own.in_place || spot.room > spot.positions) scatter(sample, output, 0, from, buffer + spot.offset);
}

void BatchLayout::describe_settling(std::int64_t sample, std::size_t output, Settling& settling) const {
  const Placing& own = outputs_[output];
  const Spot& spot = own.spots[sample];
  const std::size_t outer = own.in_place ? 0 : own.slot.size();
  const auto side = [&](std::int64_t room, std::int64_t count, std::int64_t from, std::int64_t to) {
    return Settling::Side{room, {left_ ? room - count : 0, count}, from, to};
  };
  settling.offset = spot.offset;
  settling.first = first_runs(sample, output);
  settling.blank = form_.blanks(picks_.drawn[sample], output).blank;
  settling.size = size_of(form_.types()[output].dtype);
  settling.in_place = own.in_place;
  settling.sides.resize(outer + 1);
  settling.sides[outer] =
      side(spot.room, spot.positions, own.spreads ? 0 : own.position_bytes, own.position_bytes);
  std::int64_t dense = spot.positions * own.position_bytes;
  for (std::size_t axis = outer; axis-- > 0;) {
    const std::int64_t count = own.extents.empty() ? own.slot[axis] : own.extents[sample * outer + axis];
    settling.sides[axis] =
        side(own.slot[axis], count, std::exchange(dense, dense * count), own.strides[axis]);
  }
}

}  // namespace fastshard

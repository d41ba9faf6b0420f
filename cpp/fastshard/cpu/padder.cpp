#include "fastshard/cpu/padder.hpp"

#include <cstring>

namespace fastshard {

// One sweep over the full box. Without a source it writes only what lies outside.
struct Padder::Copy {
  const Region& region;
  const BoxView& view;
  const std::array<const std::int64_t*, max_moving_axes>& entries;  // Of the box, for each output index.
  const std::byte* value;
  std::int64_t size;  // Of an element.

  std::byte* fill(std::byte* to, std::int64_t bytes) const {
    if (std::all_of(value, value + size, [&](std::byte each) { return each == value[0]; })) {
      std::memset(to, static_cast<int>(value[0]), bytes);
      return to + bytes;
    }
    std::memcpy(to, value, size);
    for (std::int64_t done = size; done < bytes; done *= 2)
      std::memcpy(to + done, to, std::min(done, bytes - done));
    return to + bytes;
  }

  // Whether all from this axis inwards is one piece of the source, which nothing moves.
  bool is_piece(int axis) const {
    std::int64_t bytes = size;
    for (auto inner = static_cast<int>(region.axes.size()); inner-- > axis;
         bytes *= region.axes[inner].count()) {
      const Region::Axis& side = region.axes[inner];
      if (side.moving >= 0 ||
          (side.count() > 1 && view.offset(region, inner, side.count() - 1) != (side.count() - 1) * bytes))
        return false;
    }
    return true;
  }

  // `bytes` is the size of the output from this axis inwards.
  std::byte* run(int axis, std::int64_t bytes, const std::byte* from, std::byte* to) const {
    const Region::Axis& side = region.axes[axis];
    const std::int64_t count = side.count();
    const std::int64_t inner = bytes / count;
    const bool innermost = is_piece(axis + 1);
    const bool in_runs =
        innermost && side.indices.empty() && (from == nullptr || view.strides[axis] == inner);
    const auto entry = [&](std::int64_t i) { return side.moving >= 0 ? entries[side.moving][i] : i; };
    for (std::int64_t i = 0, end = 0; i < count; i = end) {
      const std::int64_t first = entry(i);
      for (end = i + 1;
           end < count && (first < 0 ? entry(end) < 0 : in_runs && entry(end) == first + end - i);)
        ++end;
      const std::byte* source =
          from != nullptr && first >= 0 ? from + view.offset(region, axis, first) : nullptr;
      if (first < 0) {
        fill(to, (end - i) * inner);
      } else if (!innermost) {
        run(axis + 1, inner, source, to);
      } else if (source != nullptr) {
        std::memcpy(to, source, (end - i) * inner);
      }
      to += (end - i) * inner;
    }
    return to;
  }
};

Padder::Padder(const FieldLayout& field, const Input& input, const Kernels& kernels)
    : input_(input), type_(field.padded_type) {
  Shape shape;
  for (const Region::Axis& axis : input.region.axes) shape.push_back(axis.count());
  strides_ = dense_strides(shape, size_of(type_));
  const Sweep encode = Sweep::cast(1, DType::float64, real_part(type_), kernels);
  std::vector<std::byte> scratch(encode.scratch_bytes());
  encode.run({reinterpret_cast<const std::byte*>(&field.pad.value), value_.data(), scratch.data()});

  tables_at_ = narrow_at_ = whole_lines(element_count(shape) * size_of(type_));
  for (const Motion& motion : input.motions) narrow_at_ += whole_lines(motion.extent * 8);
  scratch_bytes_ = narrow_at_;
  if (type_ == field.stored) return;
  widen_ = Sweep::cast(element_count(shape), field.stored, type_, kernels);
  scratch_bytes_ += whole_lines(input.region.bytes) + whole_lines(widen_->scratch_bytes());
}

void Padder::run(const Box& box, const BoxView& view, const Draw& draw, std::byte* scratch) const {
  const Region& region = input_.region;
  std::array<const std::int64_t*, max_moving_axes> entries{};
  auto* table = reinterpret_cast<std::int64_t*>(scratch + tables_at_);
  for (std::size_t i = 0; i < input_.motions.size(); ++i) {
    const Motion& motion = input_.motions[i];
    entries[i] = table;
    for (std::int64_t index = 0; index < motion.extent; ++index) {
      const std::int64_t source = motion.source(index, draw, box.segment->shape[motion.axis], input_.mode);
      *table++ = source < 0 ? -1 : source - box.moved[i].start;
    }
  }
  const std::int64_t stored_size = size_of(region.array->dtype);
  Copy{region, view, entries, value_.data(), stored_size}.run(0, region.bytes, view.data,
                                                              scratch + (widen_ ? narrow_at_ : 0));
  if (!widen_) return;
  widen_->run({scratch + narrow_at_, scratch, scratch + narrow_at_ + whole_lines(region.bytes)});
  Copy{region, layout(), entries, value_.data(), size_of(type_)}.run(
      0, region.bytes / stored_size * size_of(type_), nullptr, scratch);
}

}  // namespace fastshard

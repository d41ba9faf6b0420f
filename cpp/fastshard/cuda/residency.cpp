#include "fastshard/cuda/residency.hpp"

#include "fastshard/files/picture_rows.hpp"
#include "fastshard/store/chunked_store.hpp"

namespace fastshard::cuda {
namespace {

constexpr std::int64_t max_pieces = 4 << 20;
// Shorter rows are kept together, in pieces of about the second size, or of the third from an object store.
constexpr std::int64_t min_single_row_bytes = 2048;
constexpr std::int64_t joined_piece_bytes = 64 << 10;
constexpr std::int64_t joined_object_bytes = 512 << 10;
// Pieces share the rows that a window needs, and are at least this many times as long.
constexpr std::int64_t min_piece_windows = 8;
constexpr std::int64_t piece_alignment = 32;
constexpr std::size_t max_probed_objects = 8;

std::int64_t divided_up(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }

}  // namespace

Residency::Claim& Residency::Claim::operator=(Claim&& other) noexcept {
  std::swap(owner_, other.owner_);
  std::swap(piece_, other.piece_);
  std::swap(slabs_, other.slabs_);
  std::swap(generation_, other.generation_);
  return *this;
}

void Residency::Claim::end(bool launched) {
  const std::shared_ptr<Residency> owner = std::move(owner_);
  if (!owner) return;
  const std::lock_guard lock(owner->mutex_);
  if (generation_ != owner->generation_) return;
  Filling& filling = owner->fillings_[piece_];
  if (!launched) return filling.unclaimed.push_back(slabs_);
  filling.launched += slabs_.extent;
  if (filling.launched < filling.slabs) return;
  owner->states_[piece_] |= filled;
  owner->resident_bytes_ += filling.bytes;
  owner->arena_->resident += filling.bytes;
  owner->fillings_.erase(piece_);
}

Residency::Residency(std::span<const Input* const> inputs, const Files& files, std::shared_ptr<Arena> arena)
    : array_(*inputs[0]->region.array),
      files_(files),
      arena_(std::move(arena)),
      hull_(inputs[0]->region.axes.size()),
      is_static_(inputs[0]->is_static) {
  for (std::size_t axis = 1; axis < hull_.size(); ++axis) {
    std::int64_t first = Box::endless;
    std::int64_t end = 0;
    for (const Input* input : inputs) {
      const Region::Axis& side = input->region.axes[axis];
      first = std::min(first, side.span.start);
      end = std::max(end, side.moving >= 0 ? Box::endless : side.span.end());
    }
    if (end < Box::endless) hull_[axis] = {first, end - first};
  }
  for (const Input* input : inputs) {
    overlap_ = std::max(overlap_, is_static_ ? 0 : input->region.axes[0].span.extent - 1);
    across_files_ = across_files_ || (input->region.runs && array_.uneven.empty() && !is_static_);
  }
  if (array_.pictures) {  // A clip's frames are streamed.
    overlap_ = 0;
    across_files_ = false;
    rows_ = array_.pictures->set().count();
    all_bytes_ = array_.pictures->all_decoded_bytes() * (array_.pictures->is_measured() ? 4 : 5) / 4;
    return;
  }
  for (const Segment& segment : array_.segments) {
    const std::int64_t rows = is_static_ ? 1 : segment.shape[0];
    rows_ += rows;
    all_bytes_ += rows * bytes_of_row(segment);
  }
}

std::int64_t Residency::bytes_of_row(const Segment& segment) const {
  std::int64_t bytes = size_of(array_.dtype);
  for (std::size_t axis = 1; axis < hull_.size(); ++axis) bytes *= span_of(segment, axis).extent;
  return bytes;
}

void Residency::cut(bool all_fits) {
  const std::int64_t row = std::max<std::int64_t>(row_bytes(), 1);
  const std::int64_t joined = files_.shards().is_remote() ? joined_object_bytes : joined_piece_bytes;
  piece_rows_ = std::max({row < min_single_row_bytes ? joined / row : 1, divided_up(rows_, max_pieces),
                          overlap_ > 0 && all_fits ? rows_ : min_piece_windows * overlap_});
  if (array_.pictures || is_static_) piece_rows_ = 1;
  if (array_.pictures || across_files_) {
    pieces_.append(divided_up(rows_, piece_rows_));
  } else {
    for (const Segment& segment : array_.segments)
      pieces_.append(is_static_ ? 1 : divided_up(segment.shape[0], piece_rows_));
  }
  all_bytes_ += pieces_.total() * piece_alignment;
  states_ = std::vector<std::atomic<std::int64_t>>(pieces_.total());
  checked_ = std::vector<std::atomic<std::int32_t>>(pieces_.total());
  checked_segments_ = std::vector<std::atomic<std::int32_t>>(array_.segments.size());
}

std::optional<Residency::Piece> Residency::piece_of(const Box& box) const {
  Interval rows = is_static_ ? Interval{0, 1} : box.span(0);
  if (array_.pictures)
    return rows.extent == 1 ? std::optional(Piece{rows.start, box.segment, rows, 0}) : std::nullopt;
  const std::int64_t segment = box.segment_index();
  if (across_files_) rows.start += array_.rows.start(segment);
  const std::int64_t all = is_static_ ? 1 : (across_files_ ? rows_ : box.segment->shape[0]);
  const std::int64_t number = piece_rows_ == 1 ? rows.start : rows.start / piece_rows_;
  const std::int64_t first = number * piece_rows_;
  const Interval own{first, std::min(piece_rows_ + overlap_, all - first)};
  if (rows.start < 0 || rows.end() > own.end()) return std::nullopt;
  return Piece{number + (across_files_ ? 0 : pieces_.start(segment)), box.segment, own, rows.start - first};
}

std::int64_t Residency::lay_out(const Piece& piece, std::int64_t* strides) const {
  std::int64_t bytes = size_of(array_.dtype);
  for (std::size_t axis = hull_.size(); axis-- > 1;)
    strides[axis] = std::exchange(bytes, bytes * span_of(*piece.segment, axis).extent);
  strides[0] = is_static_ ? 0 : bytes;
  return bytes * piece.rows.extent;
}

std::int64_t Residency::offset_of(const Box& box, const Piece& piece, const std::int64_t* strides) const {
  std::int64_t offset = piece.box_row * strides[0];
  for (int axis = 1; axis < std::ssize(hull_); ++axis)
    offset += (box.span(axis).start - hull_[axis].start) * strides[axis];
  return offset;
}

std::vector<Interval> Residency::spans_of(const Piece& piece) const {
  std::vector<Interval> spans{piece.rows};
  for (std::size_t axis = 1; axis < hull_.size(); ++axis) spans.push_back(span_of(*piece.segment, axis));
  return spans;
}

void Residency::for_each_box(const Piece& piece, std::vector<Interval> spans,
                             const std::function<void(const Box&)>& visit) const {
  std::vector<Region::Axis> axes(spans.size());
  std::ranges::transform(spans, axes.begin(), [](Interval span) { return Region::Axis{span, {}}; });
  for (std::int64_t row = spans[0].start; row < spans[0].end(); row += axes[0].span.extent) {
    const RowPlace place = across_files_ ? RowPlace::of(array_, row) : RowPlace{piece.segment, row};
    const std::int64_t left = spans[0].end() - row;
    axes[0].span = {0, across_files_ ? std::min(left, place.segment->shape[0] - place.row) : left};
    Region region(array_, axes);
    region.moves = true;  // Other slabs will need its chunks.
    visit(Box{&region, place.segment, place.row, {}});
  }
}

void Residency::require_unchanged(const Piece& piece) {
  ShardReader& reader = files_.reader();
  const auto pass = static_cast<std::int32_t>(reader.passes());
  if (checked_[piece.number].load(std::memory_order_relaxed) >= pass) return;
  const auto check = [&](const Segment& segment) {
    std::atomic<std::int32_t>& checked = checked_segments_[&segment - array_.segments.data()];
    if (checked < pass && !segment.memory) reader.read(segment.file, {});
    checked = pass;
  };
  if (array_.pictures) {
    array_.pictures->set().require_unchanged(reader, piece.number);
  } else if (!across_files_ && piece.segment->parts == 0) {
    check(*piece.segment);
  } else {
    for_each_box(piece, spans_of(piece), [&](const Box& box) {
      box.segment->parts > 0 ? require_unchanged_chunks(files_, box) : check(*box.segment);
    });
  }
  if (files_.shards().is_remote()) probe_object(piece, pass);
  checked_[piece.number] = pass;
}

// Only a request shows that an object has changed, so each pass asks for a byte of the first few that it
// meets.
void Residency::probe_object(const Piece& piece, std::int32_t pass) {
  const Segment& segment = *piece.segment;
  std::int64_t file = array_.pictures ? array_.pictures->set().place(piece.number).first : segment.file;
  if (segment.parts > 0)
    file = segment.first_part + static_cast<std::int64_t>(derive_key(pass, piece.number) % segment.parts);
  if (file < 0 || !files_.shards().files()[file].remote || files_.shards().files()[file].stamp.size == 0)
    return;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(probed_pass_, pass) != pass) probed_.clear();
    if (probed_.size() == max_probed_objects || !probed_.insert(file).second) return;
  }
  std::byte first{};
  const Extent extent{0, 1, &first, 1};
  files_.reader().read(file, {&extent, 1});
}

Residency::Slicing Residency::slicing_of(const std::vector<Interval>& spans) const {
  std::size_t axis = spans.size() - 1;
  std::int64_t inner = size_of(array_.dtype);
  while (axis > 0 && inner * spans[axis].extent <= arena_->slab_bytes) inner *= spans[axis--].extent;
  const std::int64_t step = std::max<std::int64_t>(arena_->slab_bytes / inner, 1);
  Slicing slicing{axis, step, divided_up(spans[axis].extent, step), 0};
  slicing.slabs = slicing.along;
  for (const Interval& span : std::span(spans).first(axis)) slicing.slabs *= span.extent;
  return slicing;
}

Residency::Slab Residency::slab(const Piece& piece, std::int64_t number) const {
  Slab slab{spans_of(piece), 0, size_of(array_.dtype)};
  const Slicing slicing = slicing_of(slab.spans);
  std::int64_t stride = slab.bytes;
  for (std::size_t axis = slab.spans.size(); axis-- > 0;) {
    Interval& span = slab.spans[axis];
    Interval own{0, span.extent};
    if (axis <= slicing.axis) {
      const std::int64_t count = axis == slicing.axis ? slicing.along : span.extent;
      const std::int64_t step = axis == slicing.axis ? slicing.step : 1;
      own.start = std::exchange(number, number / count) % count * step;
      own.extent = std::min(step, span.extent - own.start);
    }
    slab.offset += own.start * std::exchange(stride, stride * span.extent);
    slab.bytes *= own.extent;
    span = {span.start + own.start, own.extent};
  }
  return slab;
}

std::optional<Residency::Claim> Residency::claim(const Piece& piece, bool all) {
  const std::lock_guard lock(mutex_);
  std::atomic<std::int64_t>& state = states_[piece.number];
  if ((state & (filled | refused)) != 0) return std::nullopt;
  auto found = fillings_.find(piece.number);
  if (found == fillings_.end()) {
    const std::int64_t bytes = bytes_of_row(*piece.segment) * piece.rows.extent;
    if (state == 0) {
      const std::int64_t room = divided_up(bytes, piece_alignment) * piece_alignment;
      std::int64_t offset = arena_->given;
      while (offset + room <= arena_->bytes && !arena_->given.compare_exchange_weak(offset, offset + room)) {
      }
      state = offset + room <= arena_->bytes ? offset | placed : refused;
      if (state == refused) return std::nullopt;
    }
    const std::int64_t slabs = slicing_of(spans_of(piece)).slabs;
    found = fillings_.emplace(piece.number, Filling{bytes, slabs, 0, {{0, slabs}}}).first;
  }
  std::vector<Interval>& unclaimed = found->second.unclaimed;
  if (unclaimed.empty() || (all && unclaimed.back().extent < found->second.slabs)) return std::nullopt;
  Interval& rest = unclaimed.back();
  const Interval slabs{rest.start, all ? rest.extent : 1};
  rest = {slabs.end(), rest.extent - slabs.extent};
  if (rest.extent == 0) unclaimed.pop_back();
  return Claim(shared_from_this(), piece.number, slabs, generation_);
}

void Residency::forget() {
  const std::lock_guard lock(mutex_);
  ++generation_;
  fillings_.clear();
  arena_->resident -= std::exchange(resident_bytes_, 0);
  for (std::atomic<std::int64_t>& state : states_) state &= ~filled;
}

}  // namespace fastshard::cuda

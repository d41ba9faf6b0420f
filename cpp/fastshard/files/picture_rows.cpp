#include "fastshard/files/picture_rows.hpp"

#include <numeric>

#include "fastshard/files/remote.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t sampled_pictures = 16;

std::atomic<std::uint64_t> next_rows_id = 1;
thread_local bool guesses_extents = false;

std::vector<std::int64_t> spread_rows(std::int64_t count, std::int64_t wanted) {
  std::vector<std::int64_t> rows(std::min(count, wanted));
  for (std::int64_t i = 0; i < std::ssize(rows); ++i)
    rows[i] = std::ssize(rows) == count ? i : i * count / wanted;
  return rows;
}

// If none of the first few is, the error is that of the first.
std::int64_t first_readable(const PictureSet& set) {
  for (std::int64_t row = 0; row < std::min(set.count(), sampled_pictures); ++row) {
    try {
      set.header(row);
      return row;
    } catch (const FormatError&) {
      continue;
    }
  }
  return 0;
}

std::string text_of_pixels(const picture::Header& header) {
  if (header.indexed) return "a palette";
  return concat(header.channels, header.channels == 1 ? " channel of " : " channels of ",
                name_of(header.dtype));
}

}  // namespace

PictureRows::Guessing::Guessing() { guesses_extents = true; }
PictureRows::Guessing::~Guessing() { guesses_extents = false; }

PictureRows::PictureRows(std::shared_ptr<const PictureSet> set, const PictureOptions& options,
                         std::int64_t file, std::int64_t channels)
    : set_(std::move(set)),
      options_(options),
      file_(file),
      id_(next_rows_id++),
      model_(first_readable(*set_)),
      first_(set_->header(model_)),
      channels_(channels > 0 ? channels : first_.channels_in(options.mode)),
      sides_(sides_of(spread_rows(set_->count(), sampled_pictures))) {
  for (Extents& side : sides_) side = {1, side.typical, picture::max_side};
}

Array PictureRows::array_of(std::shared_ptr<PictureRows> rows, const std::string& name, bool measured) {
  if (measured) rows->sides_ = rows->measure();
  rows->measured_ = measured;
  Array array;
  array.name = name;
  array.dtype = rows->first_.dtype_in(rows->options_.mode);
  array.first_file = rows->file_;
  const Segment& first = array.segments.emplace_back(rows->segment(rows->model_));
  array.row_shape.assign(first.shape.begin() + 1, first.shape.end());
  array.c_order = first.c_order;
  array.rows.append(rows->set_->count());
  if (std::ranges::any_of(rows->sides_, [](const Extents& side) { return side.least != side.most; }))
    array.uneven = concat(rows->set_->name(0), " and the other pictures each have their own size");
  array.pictures = std::move(rows);
  return array;
}

// As Pillow's draft.
int PictureRows::reduction(const picture::Header& header) const {
  if (header.format != picture::Format::jpeg || options_.least_height == 0) return 1;
  if (!picture::can_reduce(header))
    refuse("draft needs libjpeg-turbo, which this build lacks. Install a wheel, or leave draft out.");
  const std::int64_t most =
      std::min(header.height / options_.least_height, header.width / options_.least_width);
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(most, 1, 8))));
}

std::pair<std::int64_t, std::int64_t> PictureRows::size_of_picture(const picture::Header& header) const {
  const int by = reduction(header);
  return {(header.height + by - 1) / by, (header.width + by - 1) / by};
}

PictureRows::Sides PictureRows::sides_of(const std::vector<std::int64_t>& rows) const {
  set_->read_headers(rows, check_interrupt);
  Sides sides{{{picture::max_side, 0, 1}, {picture::max_side, 0, 1}}};
  for (const std::int64_t row : rows) {
    const auto [height, width] = size_of_picture(set_->known_header(row).value_or(first_));
    for (const auto& [side, extent] : {std::pair{sides.data(), height}, {&sides[1], width}})
      *side = {std::min(side->least, extent), side->typical + extent, std::max(side->most, extent)};
  }
  for (Extents& side : sides) side.typical = (side.typical - 1) / std::ssize(rows) + 1;
  return sides;
}

PictureRows::Sides PictureRows::measure() const {
  return measured_ ? sides_ : sides_of(spread_rows(set_->count(), set_->count()));
}

std::int64_t PictureRows::typical_bytes() const {
  return sides_[0].typical * sides_[1].typical * channels_ * size_of(first_.dtype_in(options_.mode));
}

std::int64_t PictureRows::all_decoded_bytes() const {
  double pixels = 0;
  double stored = 1;
  for (const std::int64_t row : spread_rows(set_->count(), measured_ ? set_->count() : sampled_pictures)) {
    const auto [height, width] = size_of_picture(set_->known_header(row).value_or(first_));
    pixels += static_cast<double>(height * width);
    stored += static_cast<double>(set_->size(row));
  }
  const double bytes = pixels / stored * static_cast<double>(set_->bytes() + 1) *
                       static_cast<double>(channels_ * size_of(first_.dtype_in(options_.mode)));
  return static_cast<std::int64_t>(std::min(bytes, 0x1p56));
}

void PictureRows::require_like_first(std::int64_t row, const picture::Header& header) const {
  const picture::Mode mode = options_.mode;
  if (header.channels_in(mode) == first_.channels_in(mode) && header.dtype_in(mode) == first_.dtype_in(mode))
    return;
  const bool is_deep = size_of(header.dtype) > 1 || size_of(first_.dtype) > 1;
  throw FormatError(concat(set_->name(row), " has ", text_of_pixels(header), ", but ", set_->name(model_),
                           " has ", text_of_pixels(first_),
                           is_deep ? ". Save them all with one depth: a mode would clip 16 bits at 255."
                                   : ". Field(mode='RGB') or mode='L' converts them all."));
}

const Segment& PictureRows::segment(std::int64_t row) const {
  const picture::Header header =
      guesses_extents ? set_->known_header(row).value_or(first_) : set_->header(row);
  if (!guesses_extents) require_like_first(row, header);
  const auto size = size_of_picture(header);
  // A sample asks several times, and many sets have one size.
  thread_local std::pair<std::tuple<std::uint64_t, int, decltype(size_of_picture(header))>, const Segment*>
      last;
  const std::tuple key(id_, fork_depth(), size);
  if (last.first == key) return *last.second;
  Segments& segments = segments_.get();
  const Segment* found = nullptr;
  {
    const std::shared_lock lock(segments.mutex);
    if (const auto known = segments.by_size.find(size); known != segments.by_size.end())
      found = &known->second;
  }
  if (found == nullptr) {
    const std::int64_t item = size_of(first_.dtype_in(options_.mode));
    const std::int64_t line = size.second * channels_ * item;
    const Segment added{
        .file = file_,
        .shape = {set_->count(), channels_, size.first, size.second},
        .strides = {size.first * line, channels_ > 1 ? item : size.first * line, line, channels_ * item},
        .c_order = channels_ == 1,
        .deflated = {},
        .sample_axis = 0};
    const std::lock_guard lock(segments.mutex);
    found = &segments.by_size.try_emplace(size, added).first->second;
  }
  last = {key, found};
  return *found;
}

}  // namespace fastshard

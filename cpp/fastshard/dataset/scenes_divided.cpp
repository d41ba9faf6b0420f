// The scenes of a dataset whose rows are divided into sequences.
#include "fastshard/dataset/scenes.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

void Scenes::divide() {
  if (sequences_.boundaries.empty()) refuse("sequences needs boundaries.");
  if (window_ == 0 && slides())
    refuse("overhang lets windows stick out of their sequences, so it needs window.");
  if (std::min(sequences_.before, sequences_.after) < 0 ||
      (slides() && std::max(sequences_.before, sequences_.after) >= window_)) {
    refuse("overhang must be from 0 to ", window_ - 1, " on each side, so that a window holds a row; got ",
           Shape{sequences_.before, sequences_.after}, '.');
  }
  if (window_ == 0 && !cut_axes_.empty())
    refuse("patches are cut from rows or windows, and not from whole sequences. Give window too.");
  const auto& [first_name, first] = *sequences_.boundaries.begin();
  for (auto& [name, own] : sequences_.boundaries) {
    if (own->count() != first->count()) {
      refuse("The arrays' counts differ: '", first_name, "' has ", first->count(), " sequences and '", name,
             "' has ", own->count(), ". Check their tables.");
    }
    if (own->fingerprint() == first->fingerprint()) own = first;
    if (window_ > 0 && own != first)
      refuse("A window needs the same boundaries in all arrays, and those of '", name, "' and '", first_name,
             "' differ.");
  }
  boundaries_ = first;
  count_ = first->count();
  if (std::ranges::none_of(arrays_.read(),
                           [&](const Array* array) { return boundaries_of(*array) != nullptr; }) &&
      window_ > 0)
    refuse("window takes consecutive rows, and no field reads an array that the sequences divide.");
}

const Boundaries* Scenes::boundaries_of(const Array& array) const {
  const auto& all = sequences_.boundaries;
  if (!arrays_.is_static(array) && all.contains(array.name)) return all.at(array.name).get();
  for (const auto& [name, own] : all) {
    if ((name.empty() || arrays_.is_static(array)) && own->total() == array.rows.total()) return own.get();
  }
  return nullptr;
}

Steps Scenes::steps_of(const Array& array) const {
  if (arrays_.is_static(array)) return {};
  if (!is_divided()) return {window_};
  const Boundaries* const own = boundaries_of(array);
  if (own == nullptr) return {};
  return {window_, slides(), window_ > 0 ? std::nullopt : std::optional(own->lengths())};
}

void Scenes::check_divided(const Array& array) const {
  const Boundaries* const own = boundaries_of(array);
  const std::int64_t rows = array.rows.total();
  if (own != nullptr ? own->total() != rows : rows != boundaries_->count()) {
    const Boundaries& table = own != nullptr ? *own : *boundaries_;
    const std::string name =
        concat(array.name.empty() ? "the array" : concat('\'', array.name, '\''), " has ", rows, " rows (",
               files_.shards().files()[array.segments.back().file].path, ')');
    if (table.total() > rows) {
      refuse("The boundaries pass the end: sequence ", table.sequence_of(rows), " of ", table.count(),
             " ends at row ", table.rows(table.sequence_of(rows)).end(), ", and ", name,
             ". An array needs the rows of all sequences, or one for each. Check the table, or leave the "
             "array out with fields.");
    }
    refuse("The sequences end at row ", table.total(), ", and ", name,
           ". Add the last boundary, and leave an unwanted sequence out with a Subset.");
  }
  for (std::int64_t i = 1;
       own != nullptr && !array.uneven.empty() && !arrays_.is_static(array) && i < array.rows.size(); ++i) {
    const std::int64_t row = array.rows.start(i);
    const auto row_shape = [&](std::int64_t at) { return std::span(array.segments[at].shape).subspan(1); };
    if (own->rows(own->sequence_of(row)).start == row || std::ranges::equal(row_shape(i), row_shape(i - 1)))
      continue;
    refuse("Sequence ", own->sequence_of(row), " runs on into ", describe_row(array, row),
           ", whose rows have another shape. End it there.");
  }
}

std::int64_t Scenes::divided_row(const Array& array, std::int64_t scene) const {
  const auto [sequence, step] = start(scene);
  const Boundaries* const own = boundaries_of(array);
  if (own == nullptr) return sequence;
  return std::min(own->rows(sequence).start + std::max<std::int64_t>(step, 0), own->total() - 1);
}

std::int64_t Scenes::whole(const Array& array, std::int64_t scene, int axis) const {
  return axis > 0 ? place(array, scene).segment->shape[axis]
                  : boundaries_of(array)->rows(start(scene).sequence).extent;
}

bool Scenes::spans_files(const Array& array) const {
  const Boundaries* const own = is_divided() && !arrays_.is_static(array) ? boundaries_of(array) : nullptr;
  const auto is_within = [&](std::int64_t row) { return own->rows(own->sequence_of(row)).start != row; };
  for (std::int64_t i = 0; own != nullptr && i < array.rows.size(); ++i) {
    if (i > 0 && is_within(array.rows.start(i))) return true;
    const chunks::Runs* const runs = window_ == 0 ? array.segments[i].runs.get() : nullptr;
    for (std::int64_t run = 1; runs != nullptr && run < runs->count(); ++run) {
      if (is_within(array.rows.start(i) + runs->starts[run])) return true;
    }
  }
  return false;
}

std::int64_t Scenes::position(Start from) const {
  if (!boundaries_) return from.sequence;
  return boundaries_->rows(from.sequence).start + from.step +
         (is_divided() ? from.sequence * (2 * window_ + 1) + sequences_.before : 0);
}

std::int64_t Scenes::first_position_sharing(const Array& array, std::int64_t scene) const {
  const std::int64_t row = is_divided() ? divided_row(array, scene) : first_row(scene);
  const std::int64_t first = arrays_.is_static(array) ? array.rows.start(array.rows.find(row)) : row;
  if (!is_divided()) return first;
  const Boundaries* const own = boundaries_of(array);
  if (own == nullptr) return position({first, -sequences_.before});
  std::int64_t sequence = std::ranges::lower_bound(own->starts(), first) - own->starts().begin();
  if (own->starts()[sequence] == first) return position({sequence, -sequences_.before});
  --sequence;
  return window_ > 0 ? position({sequence, first - own->rows(sequence).start}) : position({sequence, 0}) + 1;
}

std::uint64_t Scenes::fingerprint() const {
  std::uint64_t digest = derive_key(sequences_.before, sequences_.after);
  for (const auto& [name, own] : sequences_.boundaries) digest = derive_key(digest, own->fingerprint());
  return digest;
}

}  // namespace fastshard

#include "fastshard/dataset/row_axes.hpp"

#include <cmath>
#include <set>

#include "fastshard/files/picture_rows.hpp"

namespace fastshard {
namespace {

std::string default_layout(std::size_t axes) {
  if (axes < 3) return std::string(axes == 2 ? "HW" : (axes == 1 ? "C" : ""));
  return "C" + (axes == 4 ? std::string("D") : std::string(axes - 3, '?')) + "HW";
}

void check_layout(const std::string& layout, const Array& array) {
  const std::set<char> letters(layout.begin(), layout.end());
  if (layout.size() != array.row_shape.size() || letters.size() != layout.size() || *letters.begin() < 'A' ||
      *letters.rbegin() > 'Z') {
    refuse("layout='", layout, "' does not fit rows of shape ", array.row_shape,
           ". Give one distinct capital letter per axis of a row, such as 'CHW' or 'HWC'.");
  }
  if (letters.contains('H') != letters.contains('W')) {
    refuse("layout='", layout, "' has only one of H and W. Name both, or use another letter, such as L.");
  }
}

std::optional<Varying> varying_along(const Array& array, std::size_t axis) {
  if (array.pictures) {
    if (axis == 0) return std::nullopt;
    const auto [least, typical, most] = array.pictures->sides()[axis - 1];
    return least == most ? std::nullopt : std::optional(Varying{least, typical, most});
  }
  Varying found{.least = array.row_shape[axis]};
  double sum = 0;
  for (const Segment& segment : array.segments) {
    found.least = std::min(found.least, segment.shape[axis + 1]);
    found.most = std::max(found.most, segment.shape[axis + 1]);
    sum += static_cast<double>(segment.shape[axis + 1]);
  }
  found.typical = static_cast<std::int64_t>(std::ceil(sum / static_cast<double>(array.segments.size())));
  return found.least == found.most ? std::nullopt : std::optional(found);
}

void check_size(const PatchSize& size) {
  const std::size_t axes = size.extents.size();
  if (axes < 1 || axes > max_cut_axes || std::ranges::min(size.extents) < 1 ||
      std::ranges::max(size.extents) > (1 << 30))
    refuse("A patch's size needs 1 to ", max_cut_axes, " extents from 1 to 2^30, got ", size.extents, '.');
  if (!size.letters.empty() && std::set(size.letters.begin(), size.letters.end()).size() != axes)
    refuse("A patch's size needs a distinct letter for each extent, got '", size.letters, "'.");
}

}  // namespace

const Array& find_array(const ShardSet& shards, const std::string& name, std::string_view argument) {
  if (name.empty() && shards.arrays().size() == 1) return shards.arrays()[0];
  if (const Array* found = shards.find(name)) return *found;
  if (const Array* further = shards.reading(name)) return *further;
  std::string names;
  for (const Array& array : shards.arrays()) names += concat(names.empty() ? "'" : ", '", array.name, "'");
  if (name.empty()) refuse(argument, " must name one of the arrays ", names, '.');
  if (names == "''")
    refuse(argument, " names the array '", name,
           "', but the source has one unnamed array. Leave the name out.");
  refuse(argument, " names the array '", name, "', but the source has only ", names, '.');
}

Layouts::Layouts(std::map<std::string, std::string> given, std::span<const Array* const> arrays,
                 const PatchSize* size)
    : given_(std::move(given)), scene_array_(arrays[0]) {
  if (size == nullptr) return;
  check_size(*size);
  constexpr std::string_view by_count[] = {"L", "HW", "DHW", "TDHW"};
  if (size->letters.empty()) uncut_letters_ = by_count[size->extents.size() - 1];
  if (size->letters.find('D') != std::string::npos) uncut_letters_ = "DHW";
  const auto rank = [&](const Array* array) {
    const std::string letters = letters_of(*array);
    const auto has = [&](char letter) { return letters.find(letter) != std::string::npos; };
    return std::pair(std::ranges::all_of(size->letters, has),
                     letters.size() - std::ranges::count(letters, 'C'));
  };
  scene_array_ = *std::ranges::max_element(arrays, {}, rank);
  const std::string letters = letters_of(*scene_array_);
  std::string wanted = size->letters;
  if (wanted.empty()) {
    wanted = letters;
    std::erase(wanted, 'C');
    wanted.erase(0, wanted.size() - std::min(wanted.size(), size->extents.size()));
  }
  for (const char letter : letters) {
    if (letter == '?' || wanted.find(letter) == std::string::npos) continue;
    patch_.letters += letter;
    patch_.extents.push_back(size->extents[wanted.find(letter)]);
  }
  if (patch_.extents.size() != size->extents.size()) {
    refuse("Patches of size ", size->extents, size->letters.empty() ? "" : " along " + size->letters,
           " do not fit rows of shape ", scene_array_->row_shape, " with the axes '", letters,
           "'. Name the axes with layout, or check size and sample_axis.");
  }
}

std::string Layouts::letters_of(const Array& array) const {
  if (const auto found = given_.find(array.name); found != given_.end() && !found->second.empty()) {
    check_layout(found->second, array);
    if (array.pictures && found->second != "CHW")
      refuse("Pictures have the layout 'CHW', not '", found->second,
             "'. Give another order with Field(to_layout=).");
    return found->second;
  }
  if (array.pictures) return "CHW";
  const std::size_t axes = array.row_shape.size();
  if (!uncut_letters_.empty() && axes == uncut_letters_.size()) return uncut_letters_;
  if (!uncut_letters_.empty() && axes == uncut_letters_.size() + 1) return 'C' + uncut_letters_;
  return axes == 1 && !array.uneven.empty() && patch_.extents.empty() && uncut_letters_.empty()
             ? "L"
             : default_layout(axes);
}

RowAxes Layouts::of(const Array& array) const {
  const auto found = given_.find(array.name);
  RowAxes axes{letters_of(array),
               array.pictures || (found != given_.end() && !found->second.empty()),
               array.row_shape,
               {}};
  axes.on_grid.resize(axes.letters.size());
  for (std::size_t axis = 0; axis < axes.letters.size(); ++axis) {
    const std::size_t cut = patch_.letters.find(axes.letters[axis]);
    axes.cut.push_back(cut == std::string::npos ? -1 : static_cast<int>(cut));
    const bool may_vary = patch_.extents.empty() && !array.uneven.empty();
    if (const auto& varying = axes.varying.emplace_back(may_vary ? varying_along(array, axis) : std::nullopt))
      axes.extents[axis] = varying->most;
    if (cut == std::string::npos) continue;
    axes.extents[axis] = patch_.extents[cut];
    axes.certain = true;
  }
  return axes;
}

}  // namespace fastshard

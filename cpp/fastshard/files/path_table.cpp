#include "fastshard/files/path_table.hpp"

#include "fastshard/base/errors.hpp"

namespace fastshard {
namespace {

constexpr std::string_view decimal_digits = "0123456789";

std::string_view cut_front(std::string_view& text, std::size_t length) {
  const std::string_view front = text.substr(0, length);
  text.remove_prefix(front.size());
  return front;
}

// Sorts as natural_key in globs.py does with the stem, and then by the name. A NUL ends each stretch of text,
// and a number comes after its length.
std::string natural_key_of(std::string_view name) {
  const std::string_view stem = name.substr(0, name.rfind('.'));
  std::string key;
  for (std::string_view rest = stem;;) {
    key.append(cut_front(rest, rest.find_first_of(decimal_digits))) += '\0';
    if (rest.empty()) break;
    std::string_view number = cut_front(rest, rest.find_first_not_of(decimal_digits));
    cut_front(number, number.find_first_not_of('0'));
    (key += static_cast<char>(std::min<std::size_t>(number.size() + 1, 255))) += number;
  }
  return concat(key, '\0', stem, '\0', name);
}

}  // namespace

PathTable::PathTable(std::span<const std::string> paths) {
  const auto folder_of = [](std::string_view path) { return path.substr(0, path.rfind('/') + 1); };
  while (!paths.empty()) {
    const std::string folder(folder_of(paths[0]));
    std::string names;
    for (; !paths.empty() && folder_of(paths[0]) == folder; paths = paths.subspan(1))
      names.append(paths[0], folder.size()) += '\0';
    append(folder, names);
  }
}

void PathTable::append(const std::string& folder, std::string_view names, bool sorts) {
  if (names.empty()) return;
  if (names.back() != '\0') refuse("Each name of a path table must end in a NUL.");
  std::vector<std::pair<std::string, std::string_view>> keyed;
  for (std::string_view rest = names; !rest.empty();) {
    const std::string_view name = cut_front(rest, rest.find('\0') + 1);
    keyed.emplace_back(sorts ? natural_key_of(name) : "", name);
  }
  if (sorts) std::ranges::sort(keyed);
  for (const auto& [key, name] : keyed) {
    starts_.push_back(std::ssize(names_));
    names_ += name;
  }
  folders_.push_back(folder);
  runs_.append(std::ssize(keyed));
}

void PathTable::shrink_to_fit() {
  names_.shrink_to_fit();
  starts_.shrink_to_fit();
}

std::string_view PathTable::names(std::int64_t run) const {
  const std::int64_t first = starts_[runs_.start(run)];
  const std::int64_t end = run + 1 < runs_.size() ? starts_[runs_.start(run + 1)] : std::ssize(names_);
  return std::string_view(names_).substr(first, end - first);
}

}  // namespace fastshard

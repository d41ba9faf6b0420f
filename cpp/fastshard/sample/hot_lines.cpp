#include "fastshard/sample/hot_lines.hpp"

namespace fastshard {
namespace {

constexpr std::size_t max_cached_parts = 32;
constexpr std::size_t max_hot_lines = 64;

std::vector<const void*> hot_lines_of(const Part& part) {
  std::vector<const void*> lines;
  const auto add = [&](const void* start, std::size_t bytes = 1) {
    const auto* const first = static_cast<const std::byte*>(start);
    const auto within = reinterpret_cast<std::uintptr_t>(start) % cache_line;
    for (std::size_t offset = 0; offset < within + bytes; offset += cache_line) {
      const void* line = first + offset - within;
      if (lines.size() < max_hot_lines && std::ranges::count(lines, line) == 0) lines.push_back(line);
    }
  };
  const auto add_all = [&](const auto& items) {
    if (!items.empty()) add(items.data(), items.size() * sizeof items[0]);
  };
  add(&part.regions);
  add(&part.regions.inputs(), 2 * sizeof(part.regions.inputs()));
  add(&part.stores, sizeof part.stores + sizeof part.routes);
  add(&part.dataset.scenes(), sizeof(Scenes));
  add_all(part.stores);
  for (const auto& store : part.stores) add(store.get());
  for (const Input& input : part.regions.inputs()) {
    const Array& array = *input.region.array;
    add(&input.region, sizeof input.region);
    add(&input.only_if_warped);
    add(&array.segments, sizeof array.segments + sizeof array.rows);
    add(array.segments.data(), 2 * cache_line);
    add_all(array.segments[0].strides);
    if (!input.region.shifted_axes.empty()) add_all(input.region.axes);
    add_all(input.region.shifted_axes);
  }
  for (const FieldRoutes& routes : part.routes) {
    const FieldRoute& route = routes[Draw{}];
    add(&route, sizeof route);
    // What a program looks up for each sample follows its layout.
    if (route.program) add(&route.program->layout() + 1, 2 * cache_line);
  }
  return lines;
}

}  // namespace

HotLines::HotLines(std::span<const Part* const> parts) {
  if (parts.size() <= max_cached_parts) return;
  width_ = std::ssize(hot_lines_of(*parts[0]));
  for (const Part* part : parts) {
    std::vector<const void*> lines = hot_lines_of(*part);
    lines.resize(width_, part);
    lists_.insert(lists_.end(), lines.begin(), lines.end());
  }
}

}  // namespace fastshard

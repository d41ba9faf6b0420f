// Which neighbouring ranges of a file are asked for in one request.
//
// A gap is read over if it is under a page, which storage reads whole anyway. So is one that is under a
// quarter of the range after it and shorter than a row, which could be another rank's. On any file system,
// joining then adds at most a quarter to the pages that are read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace fastshard {

// A range of a file, and where it goes.
struct Extent {
  static constexpr std::int64_t free_gap = 4096;
  static constexpr std::int64_t max_joined_bytes = 1 << 20;  // They pass through a buffer of that size.

  std::int64_t end() const { return offset + size; }

  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::byte* target = nullptr;
  std::int64_t row_bytes = 0;
};

// Calls visit(request, first, count) for extents that are sorted by offset. They may overlap.
template <class Visit>
void for_each_request(std::span<const Extent> extents, const Visit& visit) {
  for (std::size_t first = 0, next = 0; first < extents.size(); first = next) {
    Extent request = extents[first];
    for (++next; next < extents.size(); ++next) {
      const Extent& extent = extents[next];
      const std::int64_t size = std::max(request.size, extent.end() - request.offset);
      if (extent.offset - request.end() >=
              std::max(Extent::free_gap, std::min(extent.size / 4, extent.row_bytes)) ||
          size > Extent::max_joined_bytes)
        break;
      request.size = size;
    }
    visit(request, first, next - first);
  }
}

inline std::int64_t requested_bytes(std::span<const Extent> extents) {
  std::int64_t bytes = 0;
  for_each_request(extents, [&](Extent request, std::size_t, std::size_t) { bytes += request.size; });
  return bytes;
}

}  // namespace fastshard

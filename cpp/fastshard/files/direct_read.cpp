#include "fastshard/files/direct_read.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

std::int64_t aligned_down(std::int64_t offset) { return offset - offset % direct_alignment; }
std::int64_t aligned_up(std::int64_t offset) { return aligned_down(offset + direct_alignment - 1); }

// Only the pages that are used take memory.
class Detour {
 public:
  static constexpr std::int64_t size = Extent::max_joined_bytes + 2 * direct_alignment;

  Detour() {
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    data_ = static_cast<std::byte*>(pages);
  }
  Detour(const Detour&) = delete;
  Detour& operator=(const Detour&) = delete;
  ~Detour() { munmap(data_, size); }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
};

bool can_be_read_in_place(const Extent& extent) {
  return extent.size >= 2 * direct_alignment &&
         (reinterpret_cast<std::uintptr_t>(extent.target) - extent.offset) % direct_alignment == 0;
}

// In one request. The pages at its ends hold other bytes too, which must not land beside the target.
void read_in_place(const OpenFile& file, const Extent& extent, std::byte* spare) {
  const std::int64_t head = aligned_up(extent.offset) - extent.offset;
  const std::int64_t tail = extent.end() - aligned_down(extent.end());
  std::byte* const last = spare + direct_alignment;
  std::array parts{std::span(spare, aligned_up(head)),
                   std::span(extent.target + head, extent.size - head - tail),
                   std::span(last, aligned_up(tail))};
  file.read_pages(aligned_down(extent.offset), extent.end(), parts);
  std::memcpy(extent.target, last - head, head);
  std::memcpy(extent.target + extent.size - tail, last, tail);
}

void read_by_detour(const OpenFile& file, const Extent& request, std::span<const Extent> extents,
                    std::byte* spare) {
  for (std::int64_t start = aligned_down(request.offset); start < request.end(); start += Detour::size) {
    const std::int64_t end = std::min(start + Detour::size, request.end());
    std::array parts{std::span(spare, aligned_up(end) - start)};
    file.read_pages(start, end, parts);
    for (const Extent& extent : extents) {
      const std::int64_t from = std::max(start, extent.offset);
      const std::int64_t to = std::min(end, extent.end());
      if (from < to) std::memcpy(extent.target + (from - extent.offset), spare + (from - start), to - from);
    }
  }
}

}  // namespace

bool keep_from_children(std::byte* pages, std::int64_t size) {
  return madvise(pages, size, MADV_DONTFORK) == 0;
}

bool direct_reads_are_allowed() {
  const char* given = std::getenv("FASTSHARD_DIRECT_IO");
  const std::string_view setting = given != nullptr ? given : "";
  if (!setting.empty() && setting != "0" && setting != "1")
    refuse("FASTSHARD_DIRECT_IO is '", setting,
           "'. Set it to 0 to read through the page cache, or unset it.");
  return setting != "0" && keep_from_children(Detour().data(), Detour::size);
}

bool suits_direct_reads(std::span<const Extent> extents) {
  std::int64_t surplus = 0;
  std::int64_t end = 0;
  bool repeats = false;
  for_each_request(extents, [&](Extent request, std::size_t, std::size_t) {
    surplus += request.size - min_direct_bytes;
    repeats = repeats || request.offset < end;
    end = request.end();
  });
  return surplus >= 0 && !repeats;
}

bool stays_cached(const FileInfo& file, std::int64_t offset, double share) {
  constexpr std::int64_t stretch = 64 << 20;  // Few reads cross from one into the next.
  const std::uint64_t bits = derive_key(std::hash<std::string>()(file.path), offset / stretch);
  return static_cast<double>(bits >> 11) < share * 0x1p53;
}

void read_directly(const OpenFile& file, std::span<const Extent> extents) {
  const Detour detour;
  if (!keep_from_children(detour.data(), Detour::size)) throw std::bad_alloc();
  for_each_request(extents, [&](Extent request, std::size_t first, std::size_t count) {
    if (count == 1 && can_be_read_in_place(request)) return read_in_place(file, request, detour.data());
    read_by_detour(file, request, extents.subspan(first, count), detour.data());
  });
}

}  // namespace fastshard

#pragma once

#include <algorithm>

#include "fastshard/format/array_info.hpp"

namespace fastshard {

// Serves a walk's many short reads from few. It takes more and more while they lie within `gap` of each
// other.
class Window {
 public:
  Window(const ReadBytes& read, std::int64_t size, std::int64_t gap) : read_(read), size_(size), gap_(gap) {}

  std::int64_t size() const { return size_; }

  // Valid until the next call. It is short only where the file ends.
  std::string_view view(std::int64_t offset, std::int64_t size) {
    constexpr std::int64_t least = 4096;
    constexpr std::int64_t most = 8 << 20;
    size = std::min(size, size_ - offset);
    if (size <= 0) return {};
    if (offset < first_ || offset + size > first_ + std::ssize(held_)) {
      const bool is_near = offset >= first_ && offset - last_ <= gap_;
      reach_ = is_near ? std::clamp(2 * reach_, least, std::clamp(64 * gap_, least, most)) : least;
      held_ = read_(first_ = offset, std::min(std::max(size, reach_), size_ - offset));
    }
    last_ = offset + size;
    return std::string_view(held_).substr(offset - first_, size);
  }

  std::string operator()(std::int64_t offset, std::int64_t size) { return std::string(view(offset, size)); }

 private:
  const ReadBytes& read_;
  std::int64_t size_;
  std::int64_t gap_;
  std::string held_;
  std::int64_t first_ = 0;
  std::int64_t last_ = 0;
  std::int64_t reach_ = 0;
};

}  // namespace fastshard

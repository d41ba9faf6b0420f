#include "fastshard/files/picture_list.hpp"

#include <strings.h>

namespace fastshard {

std::span<const std::string_view> picture_suffixes() {
  static constexpr std::string_view suffixes[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".jp2",
                                                  ".j2k", ".bmp",  ".gif", ".ppm",  ".pgm", ".avif"};
  return suffixes;
}

bool has_picture_suffix(std::string_view path) {
  return std::ranges::any_of(picture_suffixes(), [&](std::string_view suffix) {
    return path.size() >= suffix.size() &&
           strncasecmp(&path[path.size() - suffix.size()], suffix.data(), suffix.size()) == 0;
  });
}

}  // namespace fastshard

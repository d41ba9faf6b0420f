#pragma once

#include <memory>

#include "fastshard/files/path_table.hpp"

namespace fastshard {

// Where the pictures of an array lie. Each is a row.
struct PictureList {
  struct Member {
    std::int64_t offset = 0;
    std::uint32_t holder = 0;
    std::uint32_t size = 0;
    std::uint32_t deflated_size =
        0;  // What it takes in a zip file, with its CRC; 0 if it is stored as it is.
    std::uint32_t crc = 0;
  };

  // Without `members`, each is a file. With them these are only names, and may be absent.
  std::shared_ptr<const PathTable> paths;
  std::vector<std::string> holders = {};  // Files that hold many, such as archives.
  std::vector<Member> members = {};
  // Only if their bytes must be decoded or are in memory: then a member's offset counts the rows of an array
  // of bytes, and this has `packed_header` of each.
  std::vector<std::uint64_t> headers = {};
};

bool has_picture_suffix(std::string_view path);
std::span<const std::string_view> picture_suffixes();

}  // namespace fastshard

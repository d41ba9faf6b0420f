// A zip's directory. It follows Python's zipfile wherever archives are odd.
#pragma once

#include <vector>

#include "fastshard/format/array_info.hpp"

namespace fastshard::zip {

struct Entry {
  std::string name;
  bool encrypted = false;
  bool is_link = false;
  Deflated place;  // Its offset is that of its local header, until `find_data`.
};

struct Directory {
  std::int64_t count = 0;
  std::int64_t offset = 0;
  std::int64_t length = 0;
  std::int64_t shift = 0;  // The length of whatever precedes the archive, such as an older one.
};

// All throw FormatError with a message that reads on from the file's name.
[[noreturn]] void damaged(std::string_view what);
Directory find_directory(const ReadBytes& read, std::int64_t size);
void for_each_entry(const ReadBytes& read, const Directory& directory,
                    const std::function<void(Entry)>& visit);
void find_data(const ReadBytes& read, std::int64_t size, Entry& entry);

bool is_known_method(int method);
// Whether it claims more than its compressed bytes can hold.
bool expands_too_far(const Deflated& place);

}  // namespace fastshard::zip

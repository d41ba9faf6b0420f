#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "fastshard/format/inflate.hpp"

namespace fastshard::fuzz {

inline void require(bool holds) {
  if (!holds) std::abort();
}

// The readers trust a parser: every element that it describes must lie within the data.
inline void check_bounds(const ArrayInfo& info, std::int64_t size) {
  require(info.shape.size() == info.strides.size() && info.offset >= 0);
  require(info.item_size == size_of(info.dtype.value_or(DType::uint8)) || !info.dtype);
  std::int64_t end = info.offset + info.item_size;
  for (const std::int64_t extent : info.shape) {
    require(extent >= 0);
    if (extent == 0) return;
  }
  for (std::size_t axis = 0; axis < info.shape.size(); ++axis) {
    require(info.strides[axis] >= 0);
    end += (info.shape[axis] - 1) * info.strides[axis];
  }
  require(end <= size);
}

// A parser may only succeed or throw FormatError.
template <class Parser>
void check_parser(Parser parse, std::string_view file) {
  const ReadBytes read = [file](std::int64_t offset, std::int64_t size) {
    require(offset >= 0 && size >= 0);
    return offset < std::ssize(file) ? std::string(file.substr(offset, size)) : std::string();
  };
  try {
    for (const ArrayInfo& info : parse(read, std::ssize(file))) {
      require(info.dtype.has_value() == info.problem.empty());
      check_bounds(info, info.deflated ? info.deflated->inflated_size : std::ssize(file));
      if (info.deflated) {
        // A few bytes of bzip2 can rightly claim more than the fuzzer may allocate.
        std::vector<char> member(std::min<std::int64_t>(info.deflated->inflated_size, 16 << 20));
        inflate_member(read, *info.deflated, member);
      }
    }
  } catch (const FormatError& error) {
    require(!std::string_view(error.what()).empty());
  }
}

}  // namespace fastshard::fuzz

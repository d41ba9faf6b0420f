#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "fastshard/base/dtype.hpp"
#include "fastshard/base/errors.hpp"

namespace fastshard {

// Gives the bytes at an offset: fewer than asked for only where the data ends.
using ReadBytes = std::function<std::string(std::int64_t offset, std::int64_t size)>;

// Where a deflated archive member lies in its file.
struct Deflated {
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::int64_t inflated_size = 0;
  std::uint32_t crc = 0;
  int method = 8;  // ZIP's number: 8 deflate, 12 bzip2, 14 LZMA.
};

// One array in a file: the whole of a .npy, a field of its records, or a member of a .npz.
struct ArrayInfo {
  std::string name;            // Empty for a plain .npy.
  std::optional<DType> dtype;  // Absent if the array cannot be loaded, and then `problem` says why.
  std::string problem;
  std::int64_t item_size = 0;
  bool opaque = false;     // Untyped bytes, such as V2, to which the user may give a type.
  std::string dates = {};  // NumPy's type, such as M8[ns], if its int64 elements are dates or durations.
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
  Shape strides;            // In bytes.
  std::int64_t offset = 0;  // Of the first element: in the file, or in the inflated member.
  std::optional<Deflated> deflated;
};

// Sizes come from files, so their arithmetic must not wrap.
inline std::int64_t checked_product(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product) || product > (std::int64_t{1} << 60)) {
    throw FormatError("its shape describes more than 2^60 bytes. The header is damaged; save the file again");
  }
  return product;
}

inline std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count = checked_product(count, extent);
  return count;
}

inline Shape dense_strides(const Shape& shape, std::int64_t item_size, bool fortran_order = false) {
  Shape strides(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = fortran_order ? i : shape.size() - 1 - i;
    strides[axis] = item_size;
    item_size = checked_product(item_size, shape[axis] > 0 ? shape[axis] : 1);
  }
  return strides;
}

}  // namespace fastshard

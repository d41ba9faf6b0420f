// What the resamplers read and write.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "fastshard/kernels/resample_kernels.hpp"
#include "fastshard/recipe/mapping.hpp"

namespace fastshard {

// A view of a stored scene, which holds all that a mapping reaches within it or by its padding.
struct SourcePlanes {
  const std::byte* data = nullptr;
  DType type = DType::float32;
  Triple strides{};  // In bytes.
  Triple first{};    // The index of the element at `data`.
  Triple extent{1, 1, 1};
  PadMode pad_mode = PadMode::constant;
  double pad = 0;
  // Whether NaN and `nodata` give way to the plane's fill, which needs the working type float32.
  bool fills = false;
  std::span<const double> nodata = {};

  const std::byte* at(std::int64_t z, std::int64_t y, std::int64_t x) const {
    return data + ((z - first[0]) * strides[0] + (y - first[1]) * strides[1] + (x - first[2]) * strides[2]);
  }
  bool holds(const Bounds& bounds) const;
};

// Planes, such as channels, that are resampled together.
struct PlaneGroup {
  static constexpr int capacity = 4;
  int count = 0;
  std::int64_t offsets[capacity] = {};  // In bytes.
  float fills[capacity] = {};
};

inline bool same_fill(float first, float second) {
  return first == second || (std::isnan(first) && std::isnan(second));
}

// Some whole rows of the output, in the working type. It lasts until the next is made.
struct OutputBand {
  std::byte* planes[PlaneGroup::capacity] = {};
  std::int64_t slice_pitch = 0;  // In bytes.
  std::int64_t row_pitch = 0;
  std::int64_t z = 0;
  std::int64_t depth = 1;
  std::int64_t y = 0;
  std::int64_t height = 0;
};

// Memory that only grows, aligned to a cache line.
class Workspace {
 public:
  template <class T = std::byte>
  T* reserve(std::int64_t count) {
    const std::size_t lines = count * sizeof(T) / cache_line + 2;
    if (lines_.size() < lines) lines_.resize(lines);
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(cache_line) Line {
    std::byte bytes[cache_line];
  };
  std::vector<Line> lines_;
};

// Copies runs of a scene's rows, with their padding, into the working type.
class RowReader {
 public:
  // What to read: one plane, or all of a group's if they are interleaved in the scene.
  struct Pixels {
    std::int64_t offset = 0;
    std::int64_t step = 1;  // Elements from a pixel to the next, in the copy.
    std::int64_t used = 1;  // How many of them count.
    float fill = 0;
  };

  void prepare(const SourcePlanes& source, DType work, const ResampleKernels& kernels);
  // Has a `step` of 1 if the planes are not interleaved.
  Pixels interleaved(const PlaneGroup& group) const;
  void read(const Pixels& pixels, std::int64_t z, std::int64_t y, std::int64_t begin, std::int64_t end,
            std::byte* target) const;
  void prefetch(std::int64_t offset, std::int64_t z, std::int64_t y, std::int64_t begin,
                std::int64_t end) const;

 private:
  void copy(const Pixels& pixels, const std::byte* from, std::int64_t count, std::byte* target) const;
  void pad(const Pixels& pixels, std::int64_t count, std::byte* target) const;

  SourcePlanes source_;
  const ResampleKernels* kernels_ = nullptr;
  LoadKernel load_ = nullptr;
  LoadKernel load_exactly_ = nullptr;  // Where float32 could mistake a value for nodata.
  std::int64_t stored_size_ = 0;
  std::int64_t work_size_ = 0;
  std::vector<float> nodata_;
  std::byte pad_[8] = {};
  bool pad_is_missing_ = false;
};

constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace fastshard

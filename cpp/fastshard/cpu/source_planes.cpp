#include "fastshard/cpu/source_planes.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace fastshard {
namespace {

template <class T>
void repeat(const void* value, std::int64_t count, std::byte* target) {
  T copy;
  std::memcpy(&copy, value, sizeof copy);
  const T four[] = {copy, copy, copy, copy};
  std::int64_t i = 0;
  for (; i + 4 <= count; i += 4) std::memcpy(target + i * sizeof copy, four, sizeof four);
  for (; i < count; ++i) std::memcpy(target + i * sizeof copy, &copy, sizeof copy);
}

}  // namespace

bool SourcePlanes::holds(const Bounds& bounds) const {
  for (int axis = 0; axis < 3; ++axis) {
    if (bounds.first[axis] < 0 || bounds.end[axis] > extent[axis]) return false;
  }
  return true;
}

void RowReader::prepare(const SourcePlanes& source, DType work, const ResampleKernels& kernels) {
  source_ = source;
  kernels_ = &kernels;
  load_ = kernels.load(source.type, work);
  const bool narrows = source.fills && !source.nodata.empty() && needs_double(source.type);
  load_exactly_ = narrows ? kernels.load(source.type, DType::float64) : nullptr;
  stored_size_ = size_of(source.type);
  work_size_ = size_of(work);
  nodata_.assign(source.nodata.begin(), narrows ? source.nodata.begin() : source.nodata.end());
  pad_is_missing_ =
      source.fills && (std::isnan(source.pad) || std::ranges::count(source.nodata, source.pad) > 0);
  const auto set_pad = [&](auto value) { std::memcpy(pad_, &value, sizeof value); };
  if (work == DType::float32) set_pad(static_cast<float>(source.pad));
  if (work == DType::float64) set_pad(source.pad);
  if (work == DType::int32) set_pad(static_cast<std::int32_t>(source.pad));
  if (work == DType::int64) set_pad(static_cast<std::int64_t>(source.pad));
  if (work == DType::uint64) set_pad(static_cast<std::uint64_t>(source.pad));
}

RowReader::Pixels RowReader::interleaved(const PlaneGroup& group) const {
  const auto [lowest, highest] = std::minmax_element(group.offsets, group.offsets + group.count);
  const Pixels pixels{*lowest, source_.strides[2] / stored_size_, (*highest - *lowest) / stored_size_ + 1,
                      group.fills[0]};
  bool fits = pixels.step <= PlaneGroup::capacity && pixels.used <= pixels.step &&
              source_.strides[2] % stored_size_ == 0;
  for (int i = 0; i < group.count; ++i) {
    fits = fits && same_fill(group.fills[i], pixels.fill) &&
           (group.offsets[i] - pixels.offset) % stored_size_ == 0;
  }
  return fits ? pixels : Pixels{};
}

inline void RowReader::copy(const Pixels& pixels, const std::byte* from, std::int64_t count,
                            std::byte* target) const {
  const std::int64_t stride = pixels.step > 1 ? stored_size_ : source_.strides[2];
  count = (count - 1) * pixels.step + pixels.used;
  load_(from, stride, count, target);
  if (!source_.fills) return;
  auto* const values = reinterpret_cast<float*>(target);
  kernels_->fill(values, count, nodata_.data(), std::ssize(nodata_), pixels.fill);
  constexpr std::int64_t at_once = 64;
  for (std::int64_t start = 0; load_exactly_ != nullptr && start < count; start += at_once) {
    double exact[at_once];
    const std::int64_t length = std::min(at_once, count - start);
    load_exactly_(from + start * stride, stride, length, reinterpret_cast<std::byte*>(exact));
    for (const double nodata : source_.nodata) {
      for (std::int64_t i = 0; i < length; ++i) {
        if (exact[i] == nodata) values[start + i] = pixels.fill;
      }
    }
  }
}

void RowReader::pad(const Pixels& pixels, std::int64_t count, std::byte* target) const {
  const void* value = pad_is_missing_ ? static_cast<const void*>(&pixels.fill) : pad_;
  (work_size_ == 4 ? repeat<std::uint32_t> : repeat<std::uint64_t>)(value, count * pixels.step, target);
}

void RowReader::read(const Pixels& pixels, std::int64_t z, std::int64_t y, std::int64_t begin,
                     std::int64_t end, std::byte* target) const {
  z = padded_index(z, source_.extent[0], source_.pad_mode);
  y = padded_index(y, source_.extent[1], source_.pad_mode);
  if (z < 0 || y < 0 || source_.extent[2] == 0) return pad(pixels, end - begin, target);
  const std::int64_t pixel_bytes = pixels.step * work_size_;
  const std::int64_t inside = std::clamp<std::int64_t>(0, begin, end);
  const std::int64_t beyond = std::clamp(source_.extent[2], begin, end);
  if (inside < beyond)
    copy(pixels, source_.at(z, y, inside) + pixels.offset, beyond - inside,
         target + (inside - begin) * pixel_bytes);
  if (beyond - inside == end - begin) return;
  for (const auto& [from, to] : {std::pair{begin, inside}, std::pair{beyond, end}}) {
    if (source_.pad_mode == PadMode::constant) {
      pad(pixels, to - from, target + (from - begin) * pixel_bytes);
      continue;
    }
    for (std::int64_t x = from; x < to; ++x) {
      const std::int64_t stored = padded_index(x, source_.extent[2], source_.pad_mode);
      copy(pixels, source_.at(z, y, stored) + pixels.offset, 1, target + (x - begin) * pixel_bytes);
    }
  }
}

void RowReader::prefetch(std::int64_t offset, std::int64_t z, std::int64_t y, std::int64_t begin,
                         std::int64_t end) const {
  begin = std::max<std::int64_t>(begin, 0);
  end = std::min(end, source_.extent[2]);
  if (z < 0 || z >= source_.extent[0] || y < 0 || y >= source_.extent[1] || begin >= end) return;
  if (source_.strides[2] <= 0 || source_.strides[2] > cache_line) return;
  prefetch_bytes(reinterpret_cast<std::uintptr_t>(source_.at(z, y, begin)) + offset,
                 (end - 1 - begin) * source_.strides[2] + 1);
}

}  // namespace fastshard

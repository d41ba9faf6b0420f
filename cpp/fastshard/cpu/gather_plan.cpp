#include "fastshard/cpu/gather_plan.hpp"

#include <algorithm>
#include <array>

namespace fastshard {
namespace {

// Longer runs stay apart, so that threads can share a large sample.
constexpr std::int64_t max_merged_bytes = 64 << 10;
constexpr std::int64_t max_table_entries = 4096;

bool is_regular(const StridedAxis& axis) { return axis.indices.empty(); }
bool is_scaled(const StridedAxis& axis) { return axis.name == 'C'; }

// Leaves the fewest axes that say the same. Only the axis C keeps its name, and only `by_channel`.
std::vector<StridedAxis> simplify(std::vector<StridedAxis> axes, std::int64_t& offset, bool by_channel) {
  std::vector<StridedAxis> simple;
  for (StridedAxis& axis : axes) {
    if (!by_channel || axis.name != 'C') axis.name = '?';
    const std::int64_t step = axis.extent > 1 ? axis.offset(1) - axis.offset(0) : 0;
    bool regular = true;
    for (std::int64_t i = 2; i < std::ssize(axis.indices); ++i)
      regular = regular && axis.offset(i) - axis.offset(i - 1) == step;
    if (regular) {
      offset += axis.offset(0);
      axis.stride = step;
      axis.indices.clear();
    }
    if (axis.extent > 1) simple.push_back(std::move(axis));
  }
  for (std::int64_t i = std::ssize(simple) - 1; i > 0; --i) {
    StridedAxis& outer = simple[i - 1];
    const StridedAxis& inner = simple[i];
    if (is_regular(outer) && is_regular(inner) && !is_scaled(outer) && !is_scaled(inner) &&
        outer.stride == inner.stride * inner.extent &&
        std::abs(outer.stride) * outer.extent <= max_merged_bytes) {
      outer.extent *= inner.extent;
      outer.stride = inner.stride;
      simple.erase(simple.begin() + i);
    }
  }
  return simple;
}

// Every combination of the axes' entries, in C order.
std::vector<GatherPlan::Plane> enumerate(const std::vector<StridedAxis>& axes, std::int64_t offset) {
  std::vector<GatherPlan::Plane> all{{offset, 0}};
  for (const StridedAxis& axis : axes) {
    std::vector<GatherPlan::Plane> longer;
    longer.reserve(all.size() * axis.extent);
    for (const GatherPlan::Plane& outer : all) {
      for (std::int64_t i = 0; i < axis.extent; ++i) {
        longer.push_back({outer.offset + axis.offset(i), is_scaled(axis) ? i : outer.channel});
      }
    }
    all = std::move(longer);
  }
  return all;
}

// Takes the last axis, or of a long one a part that divides it, so that tables stay small.
StridedAxis take_inner(std::vector<StridedAxis>& axes) {
  StridedAxis inner = axes.back();
  if (inner.extent <= max_table_entries || !is_regular(inner) || is_scaled(inner)) {
    axes.pop_back();
    return inner;
  }
  for (inner.extent = max_table_entries; axes.back().extent % inner.extent != 0;) --inner.extent;
  axes.back().extent /= inner.extent;
  axes.back().stride *= inner.extent;
  return inner;
}

}  // namespace

GatherPlan::GatherPlan(std::vector<StridedAxis> axes, std::int64_t offset, int element_size, bool by_channel,
                       const Kernels& kernels)
    : element_size_(element_size) {
  axes = simplify(std::move(axes), offset, by_channel);
  if (axes.empty()) axes.push_back({'?', 1, element_size, {}});
  plan_row(axes, kernels);
  if (!axes.empty() && is_regular(axes.back()) && !is_scaled(axes.back())) {
    rows = axes.back().extent;
    row_stride = axes.back().stride;
    axes.pop_back();
  }
  (row_stride < 0 ? lowest : highest) += (rows - 1) * row_stride;
  planes = enumerate(axes, offset);
}

// Takes from the end of `axes` those that make up a row, and chooses the kernel.
void GatherPlan::plan_row(std::vector<StridedAxis>& axes, const Kernels& kernels) {
  const auto is_wide = [&](const StridedAxis& axis) {
    return is_regular(axis) && !is_scaled(axis) && axis.extent * element_size_ >= shuffle_bytes;
  };
  const StridedAxis& last = axes.back();
  if (is_wide(last)) {
    in_order_ = last.stride == element_size_;
    if (in_order_) {
      kernel_ = kernels.gather_rows;
    } else if (last.stride == -element_size_) {
      kernel_ = kernels.reverse(element_size_);
    } else if (axes.size() > 1 && is_wide(axes.end()[-2]) &&
               std::abs(axes.end()[-2].stride) == element_size_) {
      kernel_ = kernels.transpose(element_size_);
      transposes_ = kernel_ != nullptr;
    }
  }
  if (kernel_ != nullptr) {
    columns = last.extent;
    column_stride_ = last.stride;
    lowest = std::min<std::int64_t>(0, (columns - 1) * column_stride_);
    highest = std::max<std::int64_t>(0, (columns - 1) * column_stride_) + element_size_;
    axes.pop_back();
    return;
  }

  std::vector<StridedAxis> inner;
  do {
    inner.insert(inner.begin(), take_inner(axes));
    columns *= inner[0].extent;
  } while (!axes.empty() && columns < cache_line && inner[0].extent > 1 && inner.size() < 2);
  if (inner.size() == 1 && is_regular(inner[0])) column_stride_ = inner[0].stride;
  const bool alternating = std::ranges::any_of(inner, is_scaled);
  in_order_ = true;
  for (const Plane& element : enumerate(inner, 0)) {
    in_order_ = in_order_ && element.offset == std::ssize(offsets_) * element_size_;
    offsets_.push_back(element.offset);
    if (alternating) column_channels.push_back(element.channel);
  }
  lowest = std::ranges::min(offsets_);
  highest = std::ranges::max(offsets_) + element_size_;
  if (in_order_) {
    kernel_ = kernels.gather_rows;
  } else {
    plan_shuffle(kernels);
  }
}

void GatherPlan::plan_shuffle(const Kernels& kernels) {
  kernel_ = kernels.by_element(element_size_);
  const std::int64_t width = columns * element_size_;
  scalar_ = element_size_ < 8 && width >= shuffle_bytes;
  if (kernels.shuffle == nullptr || !scalar_ || highest - lowest < shuffle_bytes) return;

  // Covers the source bytes of each 16 output bytes with the fewest loads that stay inside the row.
  std::vector<std::array<std::int64_t, shuffle_bytes>> sources;
  std::vector<std::vector<std::int64_t>> windows;
  for (std::int64_t next = 0; next < width; next += shuffle_bytes) {
    auto& bytes = sources.emplace_back();
    for (std::int64_t i = 0, at = std::min(next, width - shuffle_bytes); i < shuffle_bytes; ++i, ++at) {
      bytes[i] = offsets_[at / element_size_] + at % element_size_;
    }
    auto sorted = bytes;
    std::ranges::sort(sorted);
    auto& starts = windows.emplace_back();
    for (const std::int64_t byte : sorted) {
      if (starts.empty() || byte >= starts.back() + shuffle_bytes)
        starts.push_back(std::min(byte, highest - shuffle_bytes));
    }
    loads_ = std::max(loads_, std::ssize(starts));
  }
  if (loads_ * element_size_ >= shuffle_bytes) return;
  kernel_ = kernels.shuffle;
  scalar_ = false;
  offsets_.clear();
  for (std::size_t i = 0; i < sources.size(); ++i) {
    windows[i].resize(loads_, windows[i].back());
    for (const std::int64_t start : windows[i]) {
      offsets_.push_back(start);
      for (const std::int64_t byte : sources[i]) {
        masks_.push_back(byte >= start && byte < start + shuffle_bytes ? byte - start : 0x80);
      }
    }
  }
}

}  // namespace fastshard

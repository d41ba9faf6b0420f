#include "fastshard/prepare/label_counts.hpp"

#include <bit>

#include "fastshard/base/errors.hpp"

namespace fastshard {
namespace {

void limit(std::size_t labels) {
  if (labels > LabelCounts::most_labels) {
    refuse("labels names a field with over ", LabelCounts::most_labels,
           " different values, which is the limit.");
  }
}

}  // namespace

void LabelCounts::add_rare(double value) {
  if (std::trunc(value) != value || std::abs(value) >= 0x1p53) {
    refuse("labels names a field that holds ", value, ", and only whole numbers below 2^53 can be counted.");
  }
  const auto label = static_cast<std::int64_t>(value);
  if (const auto place = static_cast<std::size_t>(label); place < most_labels) {
    small_.resize(std::bit_ceil(place + 1));
    ++small_[place];
  } else {
    ++others_[label];
    limit(others_.size());
  }
}

void LabelCounts::add_to(std::map<std::int64_t, std::int64_t>& totals) const {
  for (std::int64_t label = 0; label < std::ssize(small_); ++label) {
    if (small_[label] != 0) totals[label] += small_[label];
  }
  for (const auto& [label, count] : others_) totals[label] += count;
  limit(totals.size());
}

}  // namespace fastshard

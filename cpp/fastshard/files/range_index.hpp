#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fastshard {

// Finds which of several consecutive ranges holds a number.
class RangeIndex {
 public:
  void append(std::int64_t length) {
    even_ = size() == 0 || (even_ && starts_.back() == size() * starts_[1] && length <= starts_[1]);
    starts_.push_back(starts_.back() + length);
    if (size() == 1) per_length_ = 1 / static_cast<double>(std::max<std::int64_t>(length, 1));
  }
  std::int64_t size() const { return std::ssize(starts_) - 1; }
  std::int64_t total() const { return starts_.back(); }
  std::int64_t start(std::int64_t range) const { return starts_[range]; }

  std::int64_t find(std::int64_t number) const {
    if (starts_.size() == 2) return 0;
    if (even_) {  // A division takes as long as all the rest of finding a row. This is off by at most one.
      const auto near =
          std::min(static_cast<std::int64_t>(static_cast<double>(number) * per_length_), size() - 1);
      return near + (number >= starts_[near + 1] ? 1 : 0) - (number < starts_[near] ? 1 : 0);
    }
    return std::upper_bound(starts_.begin(), starts_.end(), number) - starts_.begin() - 1;
  }

 private:
  std::vector<std::int64_t> starts_{0};
  double per_length_ = 0;
  bool even_ = true;  // All but the last are of one length.
};

}  // namespace fastshard

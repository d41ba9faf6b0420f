// A table's rows come in record batches or row groups, of any sizes and with other bytes between them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fastshard::chunks {

// Consecutive stretches of an array's first axis, none of them empty.
struct Runs {
  std::vector<std::int64_t> starts = {0};  // Closed by the last one's end.
  std::vector<std::int64_t> offsets = {};  // Of each one's first element. Empty if each is a chunk.

  std::int64_t count() const { return std::ssize(starts) - 1; }
  std::int64_t rows(std::int64_t run) const { return starts[run + 1] - starts[run]; }

  std::int64_t find(std::int64_t row) const {
    // Most writers make all but the last of one size.
    const auto guess = std::min(
        static_cast<std::int64_t>(static_cast<double>(row) / static_cast<double>(starts[1])), count() - 1);
    if (starts[guess] <= row && row < starts[guess + 1]) return guess;
    const std::int64_t* first = starts.data();  // Branches would be mispredicted half of the time.
    for (std::int64_t left = count(); left > 1; left -= left / 2)
      first += first[left / 2] <= row ? left / 2 : 0;
    return first - starts.data();
  }
  // From this row to the last in its run.
  std::int64_t rows_left(std::int64_t row) const { return starts[find(row) + 1] - row; }
  std::int64_t offset_of(std::int64_t row, std::int64_t stride) const {
    const std::int64_t run = find(row);
    return offsets[run] + (row - starts[run]) * stride;
  }
};

}  // namespace fastshard::chunks

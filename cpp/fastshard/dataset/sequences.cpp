#include "fastshard/dataset/sequences.hpp"

#include "fastshard/sampling/random.hpp"

namespace fastshard {

Boundaries::Boundaries(std::vector<std::int64_t> starts) : starts_(std::move(starts)) {
  if (starts_.size() < 2) refuse("There are no sequences: the table of boundaries is empty.");
  if (starts_[0] != 0)
    refuse("The first sequence starts at row ", starts_[0], ", which would leave rows out. Count from 0.");
  lengths_.least = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t sequence = 0; sequence < count(); ++sequence) {
    if (starts_[sequence + 1] < starts_[sequence]) {
      refuse("The boundaries fall: sequence ", sequence, " starts at row ", starts_[sequence],
             " and ends at ", starts_[sequence + 1], ". If the table holds lengths, give it as lengths.");
    }
    const std::int64_t length = rows(sequence).extent;
    lengths_.least = std::min(lengths_.least, length);
    lengths_.most = std::max(lengths_.most, length);
    fingerprint_ += mix(mix(sequence) + length);
  }
  lengths_.typical = total() / count() + (total() % count() > 0 ? 1 : 0);
}

std::shared_ptr<const Boundaries> Boundaries::from_ends(std::span<const std::int64_t> ends) {
  std::vector<std::int64_t> starts(ends.size() + 1);
  std::ranges::copy(ends, starts.begin() + 1);
  return std::make_shared<const Boundaries>(std::move(starts));
}

std::shared_ptr<const Boundaries> Boundaries::from_lengths(std::span<const std::int64_t> lengths) {
  std::vector<std::int64_t> starts(lengths.size() + 1);
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || __builtin_add_overflow(starts[i], lengths[i], &starts[i + 1]))
      refuse("Sequence ", i, " has the length ", lengths[i], ". Check the table.");
  }
  return std::make_shared<const Boundaries>(std::move(starts));
}

}  // namespace fastshard

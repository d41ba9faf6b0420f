#pragma once

#include "fastshard/dataset/collection.hpp"
#include "fastshard/sampling/grouping.hpp"

namespace fastshard {

// The lengths of a collection's samples: the most positions that any field has along its open axes.
class SampleLengths {
 public:
  // `shapes` has those of each of the collection's datasets. Extents are first rounded up to the `multiple`.
  SampleLengths(const Collection& collection, std::vector<const std::vector<OutputShape>*> shapes,
                std::int64_t multiple = 1);

  // Those that any dataset has open, in all of them.
  const std::vector<std::uint64_t>& open() const { return open_; }
  bool has_several_axes() const { return several_axes_; }  // In one field.
  std::int64_t most() const { return most_; }
  std::int64_t typical() const;  // At least 1.
  std::int64_t of(std::int64_t index) const { return of(collection_.pick(index)); }
  std::int64_t of(const Pick& pick) const;
  void prefetch(std::int64_t index) const;
  // Along the open axes of all fields.
  Shape extents(std::int64_t index) const;
  std::int64_t of(const Shape& extents) const;
  std::string describe(std::int64_t index) const;
  // As a Grouping takes them. That refuses one over the `limit`, which is called `what`, with the `remedy`.
  Grouping::Sizes sizes(std::int64_t limit, const std::string& what, const std::string& remedy) const;

 private:
  struct Side {
    std::size_t output;
    std::size_t axis;
  };
  std::int64_t rounded(std::int64_t extent) const {
    return multiple_ == 1 ? extent : (extent + multiple_ - 1) / multiple_ * multiple_;
  }

  const Collection& collection_;
  std::vector<const std::vector<OutputShape>*> shapes_;
  std::int64_t multiple_;
  std::vector<std::uint64_t> open_;
  std::vector<Side> sides_;  // Those of stored fields, by output.
  bool several_axes_ = false;
  std::int64_t most_ = 0;
};

}  // namespace fastshard

#pragma once

#include "fastshard/assembly/assembly.hpp"
#include "fastshard/assembly/batch_form.hpp"

namespace fastshard {

// The shapes of one batch's tensors, and where each sample lies in them. It reads no data. Immutable.
//
// A sample is made dense, in place where it lies so in its tensor, and is then *settled*: moved there, and
// given the blanks around it.
class BatchLayout {
 public:
  // Part of an output's buffer.
  struct Tensor {
    std::int64_t offset;
    Shape shape;
  };

  // What `settle` does, for a back end that does it by itself. Offsets and strides are in bytes.
  struct Settling {
    // Up to the last open axis. The rest of a position is dense.
    struct Side {
      std::int64_t room;
      Interval shown;
      std::int64_t from;  // In the dense sample,
      std::int64_t to;    // and in the slot.
    };
    // The runs of the dense sample that are replaced.
    struct First {
      Element element = {};
      std::int64_t times = 0;
      std::int64_t pitch = 0;
      std::int64_t bytes = 0;
    };

    std::int64_t offset = 0;
    std::vector<Side> sides;
    First first;
    Element blank = {};
    int size = 0;           // Of an element.
    bool in_place = false;  // It then has one side.
  };

  // The picks need `drawn`.
  BatchLayout(const BatchForm& form, Picks picks, std::int64_t rows);

  const Picks& picks() const { return picks_; }
  // Its samples, or its packed rows.
  std::int64_t size() const { return length_ > 0 ? rows_ : picks_.size(); }
  bool is_apart() const { return apart_; }
  // One for the batch, or for a collation that keeps them apart one for each of `size()`.
  const std::vector<Tensor>& tensors(std::size_t output) const { return outputs_[output].tensors; }
  std::int64_t bytes(std::size_t output) const { return outputs_[output].bytes; }
  // For each tensor of an Info::longest, and else empty.
  std::span<const std::int64_t> longest(std::size_t output) const { return outputs_[output].longest; }
  bool is_all_in_place() const { return std::ranges::all_of(outputs_, &Placing::in_place); }

  // Where a sample is to be made, or null if that is to be scratch memory of its `dense_bytes`.
  std::byte* place(std::int64_t sample, std::size_t output, std::byte* buffer) const {
    const Placing& own = outputs_[output];
    return own.in_place ? buffer + own.spots[sample].offset + lead(own, sample) : nullptr;
  }
  std::int64_t dense_bytes(std::int64_t sample, std::size_t output) const;
  void settle(std::int64_t sample, std::size_t output, std::byte* dense, std::byte* buffer) const;
  void describe_settling(std::int64_t sample, std::size_t output, Settling& settling) const;
  // The outputs that are about the whole batch.
  void write_totals(std::span<std::byte* const> buffers) const;

 private:
  // A sample's slot, which holds it and its blanks.
  struct Spot {
    std::int64_t offset;
    std::int64_t positions;  // Along the last open axis: its own, and the slot's.
    std::int64_t room;
  };
  struct Placing {
    std::vector<Tensor> tensors;
    std::vector<Spot> spots;
    Shape shape;    // The largest sample's, until it is laid out.
    Shape extents;  // Of each sample in turn, if several axes are open.
    Shape slot;     // A slot's extents before the last open axis, and the tensor's strides along those.
    Shape strides;
    std::int64_t position_bytes = 0;  // Along that axis. Without one, a sample is one position.
    std::int64_t bytes = 0;
    bool in_place = true;
    bool spreads = false;  // A value of a fixed shape stands at each position of a packed sample.
    std::vector<std::int32_t> offsets;  // For Info::offsets and Info::longest, the tensors' contents.
    std::vector<std::int64_t> longest;
  };

  std::int64_t lead(const Placing& own, std::int64_t sample) const {
    return left_ ? (own.spots[sample].room - own.spots[sample].positions) * own.position_bytes : 0;
  }
  std::int64_t extent(std::int64_t sample, std::size_t output, std::size_t axis) const;
  Shape measure(std::size_t output);
  void align_fields();
  void lay_out(std::size_t output);
  void lay_out_apart(std::size_t output);
  void lay_out_packed(std::size_t output, Shape shape);
  void count_positions(std::size_t output);
  Settling::First first_runs(std::int64_t sample, std::size_t output) const;
  void scatter(std::int64_t sample, std::size_t output, std::size_t axis, const std::byte*& from,
               std::byte* to) const;

  const BatchForm& form_;  // Only while the batch is being made.
  Picks picks_;
  std::int64_t rows_;
  std::int64_t length_;
  bool apart_;
  bool left_;
  std::vector<Placing> outputs_;
  Shape rooms_;  // The positions that each packed sample takes.
};

}  // namespace fastshard

// Which stored data stays on the GPU, and where. It calls no driver.
#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <unordered_map>

#include "fastshard/cuda/kernels/tasks.hpp"
#include "fastshard/recipe/regions.hpp"

namespace fastshard::cuda {

// The room that all arrays share. It goes to whatever is drawn first, and is never taken back.
struct Arena {
  std::int64_t bytes = 0;
  std::int64_t slab_bytes = 0;  // The most that is read at once.
  std::atomic<std::int64_t> given = 0;
  std::atomic<std::int64_t> resident = 0;
};

// An array is kept in *pieces*: runs of rows, dense and in C order. A piece is filled in *slabs*, which
// travel with batches. It serves boxes only once all those have been launched, so that any later batch
// finds them there, whatever became of the others. Thread-safe.
class Residency : public std::enable_shared_from_this<Residency> {
 public:
  struct Piece {
    std::int64_t number;
    const Segment* segment;
    Interval rows;         // Of the segment, or of the array if boxes may run across its files.
    std::int64_t box_row;  // Where the box that it was found for starts, among those.
  };
  // Slabs that a batch carries. They return to the piece unless it is launched.
  class Claim {
   public:
    Claim(std::shared_ptr<Residency> owner, std::int64_t piece, Interval slabs, std::int64_t generation)
        : owner_(std::move(owner)), piece_(piece), slabs_(slabs), generation_(generation) {}
    Claim(Claim&&) noexcept = default;
    Claim& operator=(Claim&& other) noexcept;
    ~Claim() { end(false); }

    std::int64_t first_slab() const { return slabs_.start; }
    void end(bool launched);

   private:
    std::shared_ptr<Residency> owner_;
    std::int64_t piece_;
    Interval slabs_;
    std::int64_t generation_;
  };
  // The stored indices of a slab, along each axis, and its offset in the piece.
  struct Slab {
    std::vector<Interval> spans;
    std::int64_t offset;
    std::int64_t bytes;
  };

  // For the inputs that read one array.
  Residency(std::span<const Input* const> inputs, const Files& files, std::shared_ptr<Arena> arena);

  // These three before it is cut into pieces, which depends on whether all data fits.
  std::int64_t all_bytes() const { return all_bytes_; }
  std::int64_t row_bytes() const { return all_bytes_ / std::max<std::int64_t>(rows_, 1); }
  void cut(bool all_fits);
  std::int64_t table_bytes() const { return std::ssize(states_) * 12 + pieces_.size() * 12; }

  // Nothing if no piece holds all of the box.
  std::optional<Piece> piece_of(const Box& box) const;
  std::optional<Address> address_if_filled(const Piece& piece) const {
    const std::int64_t state = states_[piece.number].load(std::memory_order_acquire);
    return (state & filled) != 0 ? std::optional(address_of(state)) : std::nullopt;
  }
  // Sets the strides of a piece, and returns its bytes.
  std::int64_t lay_out(const Piece& piece, std::int64_t* strides) const;
  std::int64_t offset_of(const Box& box, const Piece& piece, const std::int64_t* strides) const;
  // Throws unless the piece's files are as they were opened. It looks once in a pass.
  void require_unchanged(const Piece& piece);

  // The piece's next slab, or all of it. Nothing if that is under way, or if there is no room.
  std::optional<Claim> claim(const Piece& piece, bool all);
  bool is_refused(const Piece& piece) const { return (states_[piece.number] & refused) != 0; }
  void refuse(const Piece& piece) { states_[piece.number] |= refused; }
  Address address_of(const Piece& piece) const { return address_of(states_[piece.number]); }
  std::int64_t slab_bytes() const { return arena_->slab_bytes; }
  Slab slab(const Piece& piece, std::int64_t number) const;
  // Calls visit(box) for the part of a slab in each file.
  void for_each_box(const Piece& piece, std::vector<Interval> spans,
                    const std::function<void(const Box&)>& visit) const;
  // Pieces keep their places, since batches under way may read them, and are filled again.
  void forget();

 private:
  // A piece's state is its offset, with these bits.
  static constexpr std::int64_t placed = 1;
  static constexpr std::int64_t filled = 2;
  static constexpr std::int64_t refused = 4;

  struct Filling {
    std::int64_t bytes;
    std::int64_t slabs;
    std::int64_t launched = 0;
    std::vector<Interval> unclaimed = {};
  };
  // Slabs run along `axis`, `step` entries at a time, and have one entry of those before it.
  struct Slicing {
    std::size_t axis;
    std::int64_t step;
    std::int64_t along;  // Slabs on that axis.
    std::int64_t slabs;
  };

  static Address address_of(std::int64_t state) {
    return address_in(Space::resident, state & ~(placed | filled | refused));
  }
  Interval span_of(const Segment& segment, std::size_t axis) const {
    return hull_[axis].extent > 0 ? hull_[axis] : Interval{0, segment.shape[axis]};
  }
  std::int64_t bytes_of_row(const Segment& segment) const;
  std::vector<Interval> spans_of(const Piece& piece) const;
  void probe_object(const Piece& piece, std::int32_t pass);
  Slicing slicing_of(const std::vector<Interval>& spans) const;

  const Array& array_;
  const Files& files_;
  std::shared_ptr<Arena> arena_;
  std::vector<Interval> hull_;  // What boxes need along each axis of a row. Empty for all of it.
  bool is_static_ = false;      // Each segment has one row, which stands for all.
  bool across_files_ = false;
  std::int64_t overlap_ = 0;  // The rows that a box may have after its first.
  std::int64_t rows_ = 0;
  std::int64_t all_bytes_ = 0;
  std::int64_t piece_rows_ = 1;
  RangeIndex pieces_;  // Of each segment, or else of the array.
  std::vector<std::atomic<std::int64_t>> states_;
  std::vector<std::atomic<std::int32_t>> checked_;  // The last pass in which each piece's files were,
  std::vector<std::atomic<std::int32_t>> checked_segments_;  // and each segment that is one file.
  std::mutex mutex_;
  std::unordered_map<std::int64_t, Filling> fillings_;
  std::int64_t generation_ = 0;
  std::int64_t resident_bytes_ = 0;
  std::int32_t probed_pass_ = 0;
  std::set<std::int64_t> probed_;  // Objects, in that pass.
};

}  // namespace fastshard::cuda

// Pictures as the rows of an array, each of (channels, H, W). A row's extents are read when it is first
// needed.
#pragma once

#include <shared_mutex>

#include "fastshard/files/picture_set.hpp"
#include "fastshard/files/shard_set.hpp"

namespace fastshard {

struct PictureOptions {
  picture::Mode mode = picture::Mode::stored;
  // A JPEG is halved, up to three times, while it keeps at least this size. 0 for never.
  std::int64_t least_height = 0;
  std::int64_t least_width = 0;

  auto operator<=>(const PictureOptions&) const = default;
};

// Thread-safe, and usable after a fork.
class PictureRows {
 public:
  struct Extents {
    std::int64_t least;
    std::int64_t typical;
    std::int64_t most;
  };
  using Sides = std::array<Extents, 2>;  // H and W.

  // While this lasts, its thread takes the first picture's extents for those that it would have to read.
  // That serves to plan reads, which are of whole pictures.
  class Guessing {
   public:
    Guessing();
    Guessing(const Guessing&) = delete;
    Guessing& operator=(const Guessing&) = delete;
    ~Guessing();
  };

  // `file` stands for the pictures in messages. `channels`, if not 0, is that of a stack of these and others.
  PictureRows(std::shared_ptr<const PictureSet> set, const PictureOptions& options, std::int64_t file,
              std::int64_t channels = 0);

  // `measured` reads all headers now, and then the array knows whether its rows differ.
  static Array array_of(std::shared_ptr<PictureRows> rows, const std::string& name, bool measured);
  std::shared_ptr<PictureRows> with(const PictureOptions& options, std::int64_t channels = 0) const {
    return std::make_shared<PictureRows>(set_, options, file_, channels);
  }

  const PictureSet& set() const { return *set_; }
  const PictureOptions& options() const { return options_; }
  std::uint64_t id() const { return id_; }  // Unique in this process.
  bool is_colour() const { return first_.channels_in(options_.mode) >= 3; }
  // Of all the rows of its shape. Throws if the picture has another type or other channels than the first.
  const Segment& segment(std::int64_t row) const;
  int reduction(const picture::Header& header) const;
  // Unless the array was measured, `least` and `most` are only the limits.
  const Sides& sides() const { return sides_; }
  bool is_measured() const { return measured_; }
  Sides measure() const;                   // Reads all headers.
  std::int64_t typical_bytes() const;      // Of a decoded picture.
  std::int64_t all_decoded_bytes() const;  // An estimate, unless it was measured.

 private:
  struct Segments {
    std::shared_mutex mutex;
    std::map<std::pair<std::int64_t, std::int64_t>, Segment> by_size;
  };

  std::pair<std::int64_t, std::int64_t> size_of_picture(const picture::Header& header) const;
  Sides sides_of(const std::vector<std::int64_t>& rows) const;
  void require_like_first(std::int64_t row, const picture::Header& header) const;

  std::shared_ptr<const PictureSet> set_;
  PictureOptions options_;
  std::int64_t file_;
  std::uint64_t id_;
  std::int64_t model_;  // The first row that is not damaged, and its header.
  picture::Header first_;
  std::int64_t channels_;
  Sides sides_{};
  bool measured_ = false;
  mutable PerProcess<Segments> segments_;
};

}  // namespace fastshard

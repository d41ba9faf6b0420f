// The grid in whose pixels patches and crops count, where arrays differ in resolution or are given a spacing.
#pragma once

#include "fastshard/dataset/row_axes.hpp"

namespace fastshard {

// Axes are those of a row, and files are numbered among an array's segments.
struct GridOptions {
  // Place g along an `axis` of the grid's array is the place start + step g along another array's `own`.
  struct Declared {
    int axis;
    int own;
    double step;
    double start;
  };
  // The grid has `extent` pixels of `step` stored ones, and the first has the centre of the first stored.
  struct Spaced {
    int axis;
    double step;
    std::int64_t extent;
    double spacing;
  };
  using Files = std::pair<std::int64_t, std::int64_t>;  // Of the grid's array, and of the other.

  std::string array = {};
  bool counts_crops = true;
  // By array. Along any other axis, an array covers the same ground as the grid's.
  std::map<std::string, std::map<Files, std::vector<Declared>>> declared = {};
  std::vector<std::vector<Spaced>> spaced = {};  // For each file of the grid's array, or empty.
  // With those, by array and file, a bit for each axis that is to be read from its end. A mapping does that
  // at no cost.
  std::map<std::string, std::vector<std::uint64_t>> reversed = {};
  // By array, the samples of a signal from one of its frames to the next, where the user has said so.
  std::map<std::string, std::int64_t> hops = {};
};

class SceneGrid {
 public:
  using Placings = std::vector<std::shared_ptr<const Placing>>;  // For each axis of a row, or null.

  // The options must outlive it.
  SceneGrid(const Scenes& scenes, const GridOptions& options);
  void place_arrays();  // Once the scenes have checked them.

  const Array& array() const { return array_; }
  bool has(char letter) const { return letters_.find(letter) != std::string::npos; }
  std::int64_t extent(std::int64_t scene, char letter) const { return along(letter).own->at(scene).extent; }
  // Origins are multiples of this.
  std::int64_t unit(char letter) const { return has(letter) ? along(letter).unit : 1; }
  // How many of its pixels beyond one of their own the coarsest array's blend.
  double blur(char letter) const { return has(letter) ? along(letter).blur : 0; }
  // How many of its pixels beyond a patch the fields blend without a warp. Each `note_spill` may raise it.
  double spill(char letter) const { return has(letter) ? along(letter).spill : 0; }
  void note_spill(char letter, double pixels);
  Placings placings_of(const Array& array) const;
  // Gives the axes in the array's own pixels, or in the grid's.
  void apply(const Array& array, bool in_own_pixels, RowAxes& axes) const;
  std::uint64_t fingerprint() const;

 private:
  struct Along {
    std::shared_ptr<const Placing> own;
    std::int64_t unit = 1;
    double blur = 0;
    double spill = 0;
  };
  // What is known of an axis in a run of rows.
  struct Found {
    std::int64_t row;
    std::int64_t rows;
    AxisPlace place;
    bool is_declared;
  };

  const Along& along(char letter) const { return along_[letters_.find(letter)]; }
  std::vector<Found> find_places(const Array& array, const std::string& letters, int own) const;
  void give_spacing(const Array& array, int axis, int own, std::vector<Found>& found, Placing& placing) const;
  std::optional<Ratio> stated_hop(const Array& array, const std::vector<Found>& found) const;
  std::optional<Ratio> likely_hop(const Array& array, const std::vector<Found>& found, std::int64_t patch,
                                  std::string& doubt) const;
  std::string problem_of(const Array& array, char letter, const Found& first, const Found* differing,
                         std::optional<Ratio> ratio) const;
  void find_ratio(const Array& array, char letter, std::vector<Found>& found, Placing& placing) const;
  std::shared_ptr<const Placing> place(const Array& array, const std::string& letters, int own) const;

  const Scenes& scenes_;
  const GridOptions& options_;
  const Array& array_;
  std::string row_letters_;  // Of that array.
  std::string letters_;      // Those of them that are on the grid.
  std::vector<Along> along_;
  std::map<const Array*, Placings> placings_;  // Of the arrays that fields read.
};

}  // namespace fastshard

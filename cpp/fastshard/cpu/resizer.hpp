// An antialiased linear resize, as Pillow's and torch's: a triangle filter that widens as the picture
// shrinks.
//
// Rows are blended first, as they are stored. A few of the results are then transposed, so that the filter
// along x is plain multiplying and adding of vectors at any scale. Where a few vectors hold all taps of 16
// outputs, AVX-512 filters the rows as they are.
#pragma once

#include "fastshard/cpu/source_planes.hpp"
#include "fastshard/store/box.hpp"

namespace fastshard {

// Holds one thread's scratch memory.
class Resizer {
 public:
  // The mapping must be separable. The working type is float32.
  void prepare(const Mapping& mapping, const SourcePlanes& source, const ResampleKernels& kernels);
  std::int64_t bands() const { return filters_[0].size * bands_per_slice_; }
  OutputBand make(const PlaneGroup& group, std::int64_t band_number);

 private:
  // The taps along one stored axis.
  struct Filter {
    void prepare(const Mapping& mapping, int axis, bool counted);

    std::int64_t size = 0;
    std::int64_t begin = 0;  // Of all taps.
    std::int64_t end = 0;
    std::int64_t taps = 0;
    std::vector<std::int32_t> first;  // From `begin`.
    std::vector<std::int32_t> counts;
    std::vector<float> weights;
  };

  // Where a band's planes are made, in floats.
  struct Planes {
    float* data;
    std::int64_t row_pitch;
    std::int64_t plane_pitch;
  };

  void prepare_row_filter();
  // With a `plane_pitch`, the pixels' channels go to rows of their own.
  void blend_row(const RowReader::Pixels& pixels, std::int64_t z, std::int64_t y, float* target,
                 std::int64_t plane_pitch = 0);
  // These two make the `rows` of a slice.
  void make_by_columns(const PlaneGroup& group, const RowReader::Pixels& packed, std::int64_t z,
                       Interval rows, const Planes& planes);
  void make_by_rows(const PlaneGroup& group, const RowReader::Pixels& packed, std::int64_t z, Interval rows,
                    const Planes& planes);

  SourcePlanes source_;
  RowReader reader_;
  const ResampleKernels* kernels_ = nullptr;
  BlendKernel in_place_ = nullptr;
  bool transposed_ = false;
  bool finite_ = false;
  Filter filters_[3];
  RowFilter row_filter_{};  // Without blocks if it cannot serve.
  std::int64_t band_rows_ = 0;
  std::int64_t bands_per_slice_ = 0;
  std::vector<const std::byte*> tap_rows_;
  std::vector<float> tap_weights_;
  std::vector<std::int64_t> loaded_rows_;  // Which row each slot of `loaded_` holds.
  Workspace band_, rows_, columns_, loaded_, blocks_, block_weights_;
};

}  // namespace fastshard

// Samples a scene at the points of an affine mapping, a tile at a time.
//
// Waiting for memory would take most of the time, so a tile's footprint in the scene is worked out row by row
// and fetched ahead. It is then copied to scratch memory, where it is padded and converted, which leaves the
// kernels one type and no checks. Footprints in volumes are large for their tiles, and are read in place if
// they can be.
#pragma once

#include "fastshard/cpu/source_planes.hpp"

namespace fastshard {

// Holds one thread's scratch memory.
class Warper {
 public:
  void prepare(const Mapping& mapping, const SourcePlanes& source, Resample resample, DType work,
               const ResampleKernels& kernels);
  std::int64_t bands() const { return tiles_[0] * tiles_[1]; }
  OutputBand make(const PlaneGroup& group, std::int64_t band_number);

 private:
  struct Footprint {
    std::int64_t number = -1;
    Triple first{};  // Of the tile's outputs.
    Triple size{};
    Bounds box;
    Triple extent{};                         // Of the box.
    std::vector<std::int32_t> begins, ends;  // Of each of the box's rows, within it.
  };

  void tabulate(const Mapping& mapping);
  void choose_tiles(const Mapping& mapping);
  void locate(std::int64_t number, Footprint& footprint) const;
  void trace_rows(Footprint& footprint) const;
  void aim(const Footprint& footprint);
  void list_lines(const Footprint& footprint, std::int64_t offset);
  bool in_place(const Footprint& footprint) const;
  std::byte* use_scratch(const Footprint& footprint, std::int64_t pixel_bytes);
  void load(const RowReader::Pixels& pixels);
  void load_four(const PlaneGroup& group);
  void warp_plane(const PlaneGroup& group, int plane);
  void advance(std::int64_t number, std::int64_t then, std::int64_t offset_then);

  SourcePlanes source_;
  RowReader reader_;
  const ResampleKernels* kernels_ = nullptr;
  TileKernel kernel_ = nullptr;
  TileKernel in_place_kernel_ = nullptr;
  bool linear_ = false;
  bool flat_ = false;
  bool affine_ = false;  // False where taps stop at an edge.
  std::int64_t work_size_ = 0;
  Triple size_{};
  Triple tile_size_{};
  Triple tiles_{};
  Matrix inverse_{};
  std::vector<std::int64_t> terms_[3][3];  // As in a Tile, for the whole output and from the scene's corner.
  Footprint now_, next_;
  Tile tile_{};
  Workspace band_, scratch_, rows_, lines_;
};

}  // namespace fastshard

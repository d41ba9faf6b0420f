#pragma once

#include "fastshard/files/picture_set.hpp"
#include "fastshard/store/store.hpp"

namespace fastshard {

// The bytes of pictures that lie in a table's chunks or in memory, through the store of that array.
class PictureColumn {
 public:
  PictureColumn(const Files& files, const PictureSet& set, StoreContext& context);

  const std::byte* bytes_of(std::int64_t row, Loan& loan) const {
    return store_->view(box_of(row), loan).data;
  }
  std::int64_t read_bytes(std::int64_t row) const { return store_->read_bytes(box_of(row)); }
  void plan(std::span<const std::int64_t> rows, Fetch& fetch) const;
  ChunkCosts costs(std::int64_t rows, AccessPattern pattern) const;  // Of boxes with that many pictures.

 private:
  Box box_of(std::int64_t row) const;

  const PictureSet& set_;
  Region region_;
  std::unique_ptr<const Store> store_;
};

}  // namespace fastshard

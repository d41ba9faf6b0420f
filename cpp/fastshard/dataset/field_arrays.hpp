#pragma once

#include <map>

#include "fastshard/dataset/field.hpp"
#include "fastshard/files/picture_rows.hpp"

namespace fastshard {

// How messages name a dataset's field.
std::string label_of(const Field& field, std::size_t number);

// A segment's array as it is stored, with the sample axis back in its place.
Shape stored_shape(const Segment& segment);

// A source's arrays, as a dataset's fields see them. A static one has a single row in each segment, and its
// `rows` give that segment to all the dataset's rows that it serves.
class FieldArrays {
 public:
  // `measures` reads the headers of all pictures. The array `grid`, if any, has the rows if no field has.
  FieldArrays(const ShardSet& shards, const std::vector<Field>& fields, bool measures,
              const std::string* grid);
  FieldArrays(const FieldArrays&) = delete;
  FieldArrays& operator=(const FieldArrays&) = delete;

  // As find_array.
  const Array& find(const std::string& name, std::string_view argument) const;
  // The field's one, or those that it stacks.
  std::vector<const Array*> of(const Field& field, std::string_view label) const;
  // Those that some field reads, or else the source's first. Static ones come last.
  const std::vector<const Array*>& read() const { return read_; }
  bool is_static(const Array& array) const { return statics_.contains(array.name); }

 private:
  void add_pictures(const std::vector<Field>& fields, bool measures);
  void add_statics(std::vector<const Array*> stored);
  const Array& find(const std::string& name, const PictureOptions& options, std::string_view argument) const;

  const ShardSet& shards_;
  std::map<std::string, std::map<std::string, Array>> statics_;       // By name and key.
  std::map<std::pair<std::string, PictureOptions>, Array> pictures_;  // As fields decode them.
  std::vector<const Array*> read_;
};

}  // namespace fastshard

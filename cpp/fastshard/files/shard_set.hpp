#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "fastshard/chunks/description.hpp"
#include "fastshard/files/picture_list.hpp"
#include "fastshard/files/range_index.hpp"
#include "fastshard/files/scan.hpp"

namespace fastshard {

namespace chunks {
class ChunkedArray;
}  // namespace chunks

class PathTable;
class PictureRows;
struct MemberArrays;
struct Traffic;

// The rows of one array that lie in one file.
struct Segment {
  std::int64_t file = 0;
  std::int64_t offset = 0;
  Shape shape;    // The number of rows, and then a row's shape.
  Shape strides;  // In bytes, for the same axes.
  bool big_endian = false;
  bool c_order = false;  // Within a row, with no gaps.
  std::optional<Deflated> deflated;
  int sample_axis = -1;  // Where the rows' axis is in the stored array; -1 if that is one row.
  std::shared_ptr<const std::byte> memory = {};  // In place of the file, which then only has a name.
  // If the array is chunked. The members above then describe its elements as the store delivers them.
  std::shared_ptr<const chunks::ChunkedArray> chunks = {};
  std::int64_t first_part = 0;  // Further files that hold chunks.
  std::int64_t parts = 0;
  // The distance between elements along each axis of `shape`, in one unit, and 0 along an axis that is not
  // in space. Empty if the file does not say.
  std::vector<double> spacing = {};
  std::shared_ptr<const chunks::Runs> runs = {};  // In place of `offset`, if its rows lie in several.
  std::int64_t member = -1;    // Its number among the array's members, if `file` only holds it.
  bool joins_members = false;  // Each row is a member, from that one on.
  int gpu = -1;                // That has its `memory`.

  std::int64_t member_at(std::int64_t row) const { return joins_members ? member + row : member; }
  std::int64_t offset_of(std::int64_t row) const {
    return runs ? runs->offset_of(row, strides[0]) : offset + row * strides[0];
  }
};

struct Array {
  std::string name;  // Empty for the only array of an unnamed source.
  std::string key;   // That of its Reading.
  DType dtype = DType::uint8;
  std::string dates;   // As an ArrayInfo's.
  Shape row_shape;     // In the first file.
  std::string uneven;  // Which two files differ in row shape; empty if none do.
  std::int64_t first_file = 0;
  std::string problem;  // Why it cannot be loaded; empty if it can.
  std::vector<Segment> segments;
  RangeIndex rows;
  bool interleaved = false;  // A row is spread among other rows, so no read can fetch it alone.
  bool deflated = false;
  bool chunked = false;  // Its elements must be decoded or unpacked.
  bool in_memory = false;
  bool c_order = true;                   // All segments are.
  std::optional<std::uint64_t> content;  // Of an array in files other than NumPy's: see content.hpp.
  // If each row is a picture. Its one segment then stands for all, and each row has another: see RowPlace.
  std::shared_ptr<const PictureRows> pictures;
  std::shared_ptr<const PathTable> members;  // If its files are members of archives, or groups.

  // What to call a file, or a member that it holds.
  std::string path_of(const std::vector<FileInfo>& files, std::int64_t file, std::int64_t member) const;
  std::int64_t row_bytes() const { return element_count(row_shape) * size_of(dtype); }
  std::vector<std::int64_t> files() const;  // Those that hold its elements, but for pictures' own.
};

// An array of a format other than NumPy's, with a description for each of its files.
struct DescribedArray {
  std::string name;
  std::string problem = {};
  std::vector<std::shared_ptr<chunks::Description>> files = {};  // Opening uses these up.
  std::shared_ptr<const PictureList> pictures = {};              // In their place, or else in those bytes.
  std::shared_ptr<const PathTable> members = {};  // One for each, if they lie within other files.
};

// What is done to an array of one file on the way to a box.
struct FileReading {
  chunks::Turn turn = {};
  std::optional<chunks::Packing> packing = {};
  std::vector<double> spacing = {};  // As a Segment's, along the stored axes.
};

// One way to read an array. Fields may need several: one its stored labels, another NaN for what is missing.
struct Reading {
  // What fields call it: the array's name, a NUL and a number. They call the first by the name alone.
  std::string key;
  std::vector<FileReading> files;
};

struct FileArray;

struct Source {
  struct Files {
    std::string name;  // May be empty if this is the only entry.
    std::vector<std::string> paths;
    std::optional<RawFormat> raw = {};                          // In place of the source's.
    std::optional<std::vector<DescribedArray>> described = {};  // In place of `paths`.
    bool one_sample = false;  // Each of `paths` is one row, whatever `sample_axis` says.
    std::vector<std::shared_ptr<const MemberArrays>> members = {};  // In place of `paths`.
  };
  std::vector<Files> arrays;
  std::optional<int> sample_axis = 0;  // Without one, each file is one row.
  std::optional<RawFormat> raw = {};
  Objects objects = {};
  std::map<std::string, std::vector<Reading>> readings = {};  // By array. Others are read as they are stored.
  std::set<std::string> statics = {};  // Arrays without a sample axis, which may then be scalars.
  bool may_be_staged = false;          // Pictures can be staged only with this, which costs memory for each.
  bool joins_members = false;          // It does not matter where one member ends and the next begins.
};

// Named arrays, each cut into files in its own way. Immutable.
class ShardSet {
 public:
  explicit ShardSet(const Source& source, const Poll& poll = {});

  const std::vector<FileInfo>& files() const { return files_; }
  const std::vector<Array>& arrays() const { return arrays_; }
  const Array* find(const std::string& name) const;  // Null if there is none.
  // The array that a further reading gives; null if there is none of that key.
  const Array* reading(const std::string& key) const;
  // All that further readings give of one array.
  std::vector<const Array*> readings_of(const std::string& name) const;
  const std::vector<std::string>& warnings() const { return warnings_; }
  std::int64_t bytes() const { return bytes_; }
  // Of the files' sizes and first bytes, in order. Moving or renaming them keeps it.
  std::uint64_t fingerprint() const { return fingerprint_; }
  // Whether any file lies in an object store, and then what this process has asked of that.
  bool is_remote() const { return traffic_ != nullptr; }
  const std::shared_ptr<Traffic>& traffic() const { return traffic_; }

 private:
  void add_files(const Source& source, const Source::Files& group, const Poll& poll);
  void add_described(const Source& source, const std::string& name, const std::vector<DescribedArray>& arrays,
                     const Poll& poll);
  void add_pictures(const Source& source, const std::string& name, std::shared_ptr<const PictureList> list,
                    const Poll& poll, const std::shared_ptr<const Array>& column = {});
  void add_members(const Source& source, const Source::Files& group, const Poll& poll);
  void fill(Array& array, const Source& source, std::vector<FileArray> stored);

  // Threads that read pictures' headers may outlive the rest.
  std::shared_ptr<std::vector<FileInfo>> shared_files_ = std::make_shared<std::vector<FileInfo>>();
  std::vector<FileInfo>& files_ = *shared_files_;
  std::map<std::string, Array> readings_;
  std::vector<Array> arrays_;
  std::map<std::string, std::size_t> numbers_;  // Of the arrays, by name.
  std::vector<std::string> warnings_;
  std::int64_t bytes_ = 0;
  std::uint64_t fingerprint_ = 0;
  std::shared_ptr<Traffic> traffic_;
};

}  // namespace fastshard

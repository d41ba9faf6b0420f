#pragma once

#include <optional>
#include <vector>

#include "fastshard/base/process.hpp"
#include "fastshard/files/file_version.hpp"

namespace fastshard {

struct ObjectList;
using Objects = std::shared_ptr<const ObjectList>;  // Null if all files are local.

// The type and row shape of headerless files. The type also names the untyped arrays of other files.
struct RawFormat {
  DType dtype = DType::uint8;
  bool big_endian = false;
  std::optional<Shape> shape;
  std::optional<std::int64_t> offset = 0;  // Bytes to skip. Absent if all files must have NumPy's header.
  bool from_start = false;  // With an offset of 0, a known header is data too, and is not skipped.
  bool any_file = false;    // Then so is NumPy's.
};

struct ScannedFile {
  FileInfo file;
  std::vector<ArrayInfo> arrays;
  bool headerless = false;
  std::uint64_t digest = 0;  // Of the first 4 KiB.
  std::string warning = {};
};

// How much of a file is looked at. Only `arrays` parses it, and `stamp` does not open it.
enum class ScanDepth : std::uint8_t { stamp, content, arrays };

bool has_npy_suffix(const std::string& path);
std::uint64_t digest_of(std::string_view bytes, std::uint64_t digest = 0xCBF29CE484222325);

// Both throw FormatError with a message that reads on from the file's name.
ArrayInfo headerless_array(const RawFormat& raw, std::int64_t size);
// Fills in the arrays of a file whose path and size are set, and which begins with `start`.
void parse_file(ScannedFile& scanned, const std::string& start, const ReadBytes& read_more,
                const std::optional<RawFormat>& raw);

ScannedFile scan_file(const std::string& path, const std::optional<RawFormat>& raw = {},
                      ScanDepth depth = ScanDepth::arrays, const Objects& objects = {});

// Reads the headers in parallel, with one open each. Throws the error of the first bad file.
std::vector<ScannedFile> scan_files(const std::vector<std::string>& paths,
                                    const std::optional<RawFormat>& raw, const Poll& poll,
                                    ScanDepth depth = ScanDepth::arrays, const Objects& objects = {});

}  // namespace fastshard

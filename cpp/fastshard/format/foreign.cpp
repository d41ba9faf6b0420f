#include "fastshard/format/foreign.hpp"

#include <algorithm>
#include <cctype>
#include <string>

namespace fastshard {
namespace {

using std::literals::operator""sv;

constexpr std::string_view unpack = "Unpack it";
constexpr std::string_view as_picture = "Give it its usual suffix, and open it apart from other formats";
constexpr std::string_view as_tiff = "Give it the suffix .tif, and open it apart from other formats";

constexpr Foreign formats[] = {
    {0, "\x89HDF", "an HDF5 file", "", "Give it the suffix .h5, and open it apart from other formats"},
    {0, "CDF", "a NetCDF file", "", "Give it the suffix .nc, and open it apart from other formats"},
    {0, "II*\0"sv, "a TIFF file", "", as_tiff},
    {0, "MM\0*"sv, "a TIFF file", "", as_tiff},
    {0, "II+\0"sv, "a TIFF file", "", as_tiff},
    {344, "n+1\0"sv, "a NIfTI file", "", "Give it the suffix .nii, and open it apart from other formats"},
    {2, "b2frame", "a Blosc2 frame", "", "Give it the suffix .b2nd, and open it apart from other formats"},
    {0, "\x1F\x8B\x08", "a gzip file", ".gz .tgz ", unpack},
    {0, "\x28\xB5\x2F\xFD", "a zstd file", ".zst .zstd ", unpack},
    {1, "7zXZ", "an xz file", ".xz ", unpack},
    {0, "BZh", "a bzip2 file", ".bz2 ", unpack},
    {0, "\x04\x22\x4D\x18", "an LZ4 file", ".lz4 ", unpack},
    {0, "7z\xBC\xAF", "a 7-Zip archive", ".7z ", unpack},
    {257, "ustar", "a tar archive", ".tar ", unpack},
    {0, "fLaC", "FLAC audio", ".flac "},
    {0, "OggS", "Ogg audio", ".ogg .opus "},
    {0, "ID3", "MP3 audio", ".mp3 "},
    {8, "AIF", "AIFF audio", ".aif .aiff .aifc "},
    {0, ".snd", "Sun audio", ".au .snd "},
    {0, "NIST_1A", "SPHERE audio", ".sph .wav "},
    {4, "ftyp", "an MP4 file", ".mp4 .m4a .mov "},
    {0, "\x1A\x45\xDF\xA3", "a Matroska video", ".mkv .webm "},
    {8, "AVI ", "an AVI video", ".avi "},
    {0, "\x89PNG", "a PNG image", ".png ", as_picture},
    {0, "\xFF\xD8\xFF", "a JPEG image", ".jpg .jpeg ", as_picture},
    {4, "jP  ", "a JPEG 2000 image", ".jp2 ", as_picture},
    {0, "GIF8", "a GIF image", ".gif ", as_picture},
    {8, "WEBP", "a WebP image", ".webp ", as_picture},
    {0, "P5\n", "a PGM image", ".pgm ", as_picture},
    {0, "P6\n", "a PPM image", ".ppm ", as_picture},
    {128, "DICM", "a DICOM file", ".dcm "},
    {0, "NRRD", "a NRRD file", ".nrrd "},
    {0, "ObjectType", "a MetaImage file", ".mha .mhd "},
    {208, "MAP ", "an MRC file", ".mrc .mrcs .map "},
    {0, "SIMPLE  =", "a FITS file", ".fits .fit "},
    {0, "GRIB", "a GRIB file", ".grib .grib2 .grb .grb2 "},
    {0, "PAR1", "a Parquet file", "", "Give it the suffix .parquet, and open it apart from other formats"},
    {0, "ARROW1", "an Arrow file", "", "Give it the suffix .arrow, and open it apart from other formats"},
    {0, "SQLite format", "an SQLite database", ".db .sqlite "},
};

}  // namespace

bool Foreign::is_suffix_of(std::string_view path) const {
  const std::size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return false;
  std::string suffix(path.substr(dot));
  for (char& letter : suffix) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return suffixes.find(suffix + ' ') != std::string_view::npos;
}

const Foreign* foreign_format(std::string_view start) {
  const auto* const found = std::ranges::find_if(formats, [&](const Foreign& each) {
    return start.size() > each.offset && start.substr(each.offset).starts_with(each.magic);
  });
  return found == std::end(formats) ? nullptr : found;
}

}  // namespace fastshard

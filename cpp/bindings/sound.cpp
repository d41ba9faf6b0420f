#include "common.hpp"
#include "fastshard/files/file.hpp"
#include "fastshard/format/plain_headers.hpp"

namespace fastshard::bindings {
namespace {

py::object to_header(const std::optional<Wav>& wav) {
  if (!wav) return py::none();
  return py::make_tuple(name_of(wav->dtype), wav->sample_bytes, wav->big_endian, wav->channels, wav->rate,
                        wav->frames, wav->offset);
}

py::object parse_wav_in_python(const py::function& read, std::int64_t size) {
  const ReadBytes within = [&](std::int64_t offset, std::int64_t wanted) {
    wanted = std::min(wanted, size - offset);
    return wanted > 0 ? read(offset, wanted).cast<std::string>() : std::string();
  };
  return to_header(parse_wav(within, size));
}

// Nothing for a file that is not sound or cannot be read. The caller finds out why, and says so.
std::pair<std::optional<Wav>, Stamp> read_wav_header(const std::string& path) {
  constexpr std::int64_t usual_bytes = 512;
  try {
    const Descriptor file = Descriptor::for_reading(path);
    const Stamp stamp = file.stamp();
    const std::string start = file.read_text(0, usual_bytes);
    const ReadBytes read = [&](std::int64_t offset, std::int64_t size) {
      return offset + size <= std::ssize(start) ? start.substr(offset, size) : file.read_text(offset, size);
    };
    return {parse_wav(read, stamp.size), stamp};
  } catch (const FormatError&) {
    return {};
  } catch (const IoError&) {
    return {};
  }
}

py::list read_wav_headers(const std::vector<std::string>& paths) {
  std::vector<std::pair<std::optional<Wav>, Stamp>> headers(paths.size());
  {
    const WithoutGil unlocked;
    std::ranges::transform(paths, headers.begin(), read_wav_header);
  }
  py::list found;
  for (const auto& [wav, stamp] : headers)
    found.append(py::make_tuple(to_header(wav), py::make_tuple(stamp.size, stamp.modified_ns)));
  return found;
}

}  // namespace

void bind_sound(py::module_& module) {
  module.def("parse_wav", parse_wav_in_python, py::arg("read"), py::arg("size"));
  module.def("read_wav_headers", read_wav_headers, py::arg("paths"));
}

}  // namespace fastshard::bindings

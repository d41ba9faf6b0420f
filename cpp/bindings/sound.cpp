#include "common.hpp"
#include "fastshard/format/plain_headers.hpp"

namespace fastshard::bindings {

void bind_sound(py::module_& module) {
  module.def(
      "parse_wav",
      [](const py::function& read, std::int64_t size) -> py::object {
        const ReadBytes within = [&](std::int64_t offset, std::int64_t wanted) {
          wanted = std::min(wanted, size - offset);
          return wanted > 0 ? read(offset, wanted).cast<std::string>() : std::string();
        };
        const std::optional<Wav> wav = parse_wav(within, size);
        if (!wav) return py::none();
        return py::make_tuple(name_of(wav->dtype), wav->sample_bytes, wav->big_endian, wav->channels,
                              wav->rate, wav->frames, wav->offset);
      },
      py::arg("read"), py::arg("size"));
}

}  // namespace fastshard::bindings

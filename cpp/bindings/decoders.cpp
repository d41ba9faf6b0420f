// How the core's threads call the decoders of fastshard._files.formats.decoders.
//
// They take the GIL, so whoever waits for them must have released it. And Python cannot be entered once it
// has begun to exit, so an exit handler shuts the door and waits for those inside.
#include "decoders.hpp"

#include <cstring>

#include "fastshard/codec/foreign.hpp"
#include "fastshard/picture/picture.hpp"

namespace fastshard::bindings {
namespace {

struct Door {
  std::atomic<int> inside = 0;
  std::atomic<std::thread::id> shut_by;  // That thread may go on, for later exit handlers.
};

// A forked child has none of the threads that were inside. It is never destroyed, as threads outlast main().
Door& door() {
  static auto* const each = new PerProcess<Door>;
  return each->get();
}

class Visit {
 public:
  Visit() {
    ++door_.inside;
    if (const std::thread::id by = door_.shut_by;
        by != std::thread::id() && by != std::this_thread::get_id()) {
      --door_.inside;
      throw IoError(ECANCELED, "Python is exiting, and decodes no more.");
    }
    state_ = PyGILState_Ensure();
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    PyGILState_Release(state_);
    --door_.inside;
  }

 private:
  Door& door_ = door();
  PyGILState_STATE state_{};
};

void shut_door() {
  door().shut_by = std::this_thread::get_id();
  WithoutGil unlocked;
  const Poll poll = unlocked.poll();
  while (door().inside > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    poll();
  }
}

void wait_without_gil(const std::function<void()>& wait) {
  // PyGILState_Check would always say yes, once there has been a subinterpreter.
  const PyThreadState* own = PyGILState_GetThisThreadState();
  std::optional<WithoutGil> unlocked;
  if (own != nullptr && own == py::detail::get_thread_state_unchecked()) unlocked.emplace();
  wait();
}

py::handle python_decoder;  // Never released.

void decode_in_python(const codec::Encoded& encoded, const codec::TakeDecoded& take) {
  const auto& [name, settings, stored, chunk] = encoded;
  // Python gets a copy of its own: a decoder, or a traceback, may keep it.
  const Buffer copy(new std::byte[stored.size()], std::default_delete<std::byte[]>());
  std::memcpy(copy.get(), stored.data(), stored.size());  // ranges::copy would go byte by byte.
  const bool is_pythons = Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr;
  const Visit visit;
  try {
    const py::object result =
        python_decoder(name, settings, to_array(copy, DType::uint8, {std::ssize(stored)}), chunk);
    if (py::isinstance<py::str>(result)) throw FormatError(result.cast<std::string>());
    const py::buffer_info bytes = result.cast<py::buffer>().request();
    take({static_cast<const std::byte*>(bytes.ptr), static_cast<std::size_t>(bytes.size)});
  } catch (const py::error_already_set& error) {
    if (is_pythons) throw;  // Ctrl-C. The core's own threads must not keep a Python object.
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
    throw FormatError(concat("decoding its ", name, " data raised ", error.what()));
  }
}

py::array decode_picture(const py::bytes& file, const std::string& mode,
                         const std::optional<std::array<std::int64_t, 4>>& window, int reduction) {
  const std::string_view bytes = file;
  picture::Request request{.reduction = std::max(reduction, 1)};
  if (!mode.empty()) request.mode = mode == "L" ? picture::Mode::grey : picture::Mode::rgb;
  picture::Header header;
  picture::Pixels pixels;
  Buffer memory;
  {
    const WithoutGil unlocked;
    header = picture::read_header(
        [&](std::int64_t offset, std::int64_t size) { return std::string(bytes.substr(offset, size)); },
        std::ssize(bytes));
    const auto reduced = [&](std::int64_t side) {
      return (side + request.reduction - 1) / request.reduction;
    };
    request.window = window ? std::bit_cast<picture::Window>(*window)
                            : picture::Window{0, 0, reduced(header.height), reduced(header.width)};
    pixels = picture::decode(std::as_bytes(std::span(bytes)), header, request, [&](std::int64_t size) {
      memory = Buffer(new std::byte[size], std::default_delete<std::byte[]>());
      return memory.get();
    });
  }
  const DType type = header.dtype_in(request.mode);
  const std::int64_t channels = header.channels_in(request.mode);
  const py::array owner = to_array(memory, type, {0});
  return {owner.dtype(), Shape{request.window.height, request.window.width, channels},
          Shape{pixels.row_stride, channels * size_of(type), size_of(type)}, pixels.data, owner};
}

}  // namespace

void bind_decoders(py::module_& module) {
  using py::literals::operator""_a;
  module.def("set_decoder", [](py::function decoder) {
    python_decoder = decoder.release();
    py::module_::import("atexit").attr("register")(py::cpp_function(shut_door));
    codec::set_foreign_decoder(decode_in_python, wait_without_gil);
  });
  module.def("picture_decoders", picture::decoders);
  module.def("decode_picture", decode_picture, "file"_a, "mode"_a = "", "window"_a = py::none(),
             "reduction"_a = 1);
}

}  // namespace fastshard::bindings

#include "fastshard/format/inflate.hpp"

#include <dlfcn.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

namespace fastshard {
namespace {

constexpr std::int64_t at_once = 4 << 20;

[[noreturn]] void damaged() {
  throw FormatError("a compressed member is damaged or fails its checksum. Copy the file again");
}

void inflate_stream(const ReadBytes& read, const Deflated& member, std::span<char> out) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> guard(&stream, inflateEnd);
  const std::int64_t size = std::ssize(out);
  std::string input;
  for (std::int64_t done = 0, consumed = 0; done < size;) {
    if (stream.avail_in == 0 && consumed < member.size) {
      input = read(member.offset + consumed,
                   std::min({at_once, std::max(size + 1024, consumed), member.size - consumed}));
      consumed += std::ssize(input);
      stream.next_in = reinterpret_cast<Bytef*>(input.data());
      stream.avail_in = input.size();
    }
    stream.next_out = reinterpret_cast<Bytef*>(out.data() + done);
    stream.avail_out = std::min(at_once, size - done);
    const int status = inflate(&stream, Z_NO_FLUSH);
    done = reinterpret_cast<char*>(stream.next_out) - out.data();
    if (status != Z_OK && (status != Z_STREAM_END || done != size)) damaged();
  }
}

// NumPy writes neither bzip2 nor LZMA, and no wheel has their headers. So the system's libraries are loaded
// when a file needs them, and only their functions that take no stream struct are called.
template <class Function>
Function* load(const char* name, const char* library, const char* other_library = nullptr) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr && other_library != nullptr) handle = dlopen(other_library, RTLD_NOW | RTLD_LOCAL);
  void* found = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (found == nullptr) throw IoError(ENOENT, concat("This .npz file needs ", library, ". Install it."));
  return reinterpret_cast<Function*>(found);
}

// These two say whether `in` was enough to fill `out`.
bool unbzip2(std::string in, std::span<char> out) {
  constexpr const char* names[] = {"libbz2.so.1", "libbz2.so.1.0"};
  static auto* const open =
      load<void*(int*, FILE*, int, int, void*, int)>("BZ2_bzReadOpen", names[0], names[1]);
  static auto* const read = load<int(int*, void*, void*, int)>("BZ2_bzRead", names[0], names[1]);
  static auto* const close = load<void(int*, void*)>("BZ2_bzReadClose", names[0], names[1]);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fmemopen(in.data(), in.size(), "r"), std::fclose);
  int status = 0;
  void* const stream = open(&status, file.get(), 0, 0, nullptr, 0);
  while (status == 0 && !out.empty())
    out =
        out.subspan(read(&status, stream, out.data(), static_cast<int>(std::min(at_once, std::ssize(out)))));
  close(&status, stream);
  return out.empty();
}

bool unlzma(std::string in, std::span<char> out) {
  using Size = std::size_t;
  static auto* const configure =
      load<int(void*, void*, char*, Size)>("lzma_properties_decode", "liblzma.so.5");
  static auto* const decode = load<int(void*, void*, char*, Size*, Size, char*, Size*, Size)>(
      "lzma_raw_buffer_decode", "liblzma.so.5");
  // A version, the settings' length, and the settings. No dictionary need be larger than the output.
  Size consumed = 9;
  if (in.size() < consumed || in[2] != 5) return false;
  std::uint32_t dictionary = 0;
  std::memcpy(&dictionary, &in[5], sizeof dictionary);
  dictionary = std::min<Size>(dictionary, out.size() + 1);
  std::memcpy(&in[5], &dictionary, sizeof dictionary);
  // Each filter is a number and the settings that the library allocates. These are LZMA1 and the list's end.
  std::array<std::pair<std::uint64_t, void*>, 2> filters{
      {{0x4000000000000001, nullptr}, {UINT64_MAX, nullptr}}};
  if (configure(filters.data(), nullptr, &in[4], 5) != 0) return false;
  const std::unique_ptr<void, void (*)(void*)> settings(filters[0].second, std::free);
  Size written = 0;
  const int status =
      decode(filters.data(), nullptr, in.data(), &consumed, in.size(), out.data(), &written, out.size());
  constexpr int no_memory = 5;
  constexpr int out_is_full = 10;
  if (status == no_memory) throw std::bad_alloc();
  return status == out_is_full || written == out.size();
}

}  // namespace

std::uint32_t zip_crc(std::string_view bytes) {
  uLong crc = 0;
  for (std::size_t at = 0; at < bytes.size(); at += at_once)
    crc = crc32(crc, reinterpret_cast<const Bytef*>(&bytes[at]), bytes.substr(at, at_once).size());
  return crc;
}

void inflate_member(const ReadBytes& read, const Deflated& member, std::span<char> out) {
  const bool whole = std::ssize(out) == member.inflated_size;
  if (member.method == 0) {  // Held as it is stored, like the compressed members beside it.
    for (std::int64_t done = 0; done < std::ssize(out); done += at_once) {
      const std::int64_t size = std::min(at_once, std::ssize(out) - done);
      if (std::cmp_not_equal(read(member.offset + done, size).copy(&out[done], size), size)) damaged();
    }
    return;
  }
  if (member.method == 8) {
    inflate_stream(read, member, out);
  } else {
    // LZMA may lack an end mark, and then only the CRC tells success from failure.
    std::ranges::fill(out, 0);
    const std::int64_t most = std::min(member.size, 4 * std::ssize(out) + at_once);
    std::int64_t size = whole ? most : std::min(most, std::ssize(out) + 1024);
    while (!(member.method == 12 ? unbzip2 : unlzma)(read(member.offset, size), out)) {
      if (size == most && whole) break;
      if (size == most) damaged();
      size = std::min(most, 2 * size);
    }
  }
  if (whole && zip_crc({out.data(), out.size()}) != member.crc) damaged();
}

}  // namespace fastshard

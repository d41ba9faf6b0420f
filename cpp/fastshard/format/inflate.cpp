// zlib is loaded at run time: every Python has the library, but clusters often lack its header, and
// installing must need only a compiler. `Stream` mirrors z_stream, which is fixed for libz.so.1.
#include "fastshard/format/inflate.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <memory>

namespace fastshard {
namespace {

struct Stream {
  const char* next_in;
  unsigned avail_in;
  unsigned long total_in;
  char* next_out;
  unsigned avail_out;
  unsigned long total_out;
  void* internals[5];
  int data_type;
  unsigned long adler;
  unsigned long reserved;
};

template <class Function>
Function* zlib_function(const char* name) {
  static void* const library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw IoError(ENOENT, "Compressed .npz files need libz.so.1. Install zlib.");
  return reinterpret_cast<Function*>(function);
}

[[noreturn]] void damaged() {
  throw FormatError("a compressed member is damaged or fails its checksum. Copy the file again");
}

}  // namespace

void inflate_member(const ReadBytes& read, const Deflated& member, std::span<char> out) {
  static auto* const begin = zlib_function<int(Stream*, int, const char*, int)>("inflateInit2_");
  static auto* const advance = zlib_function<int(Stream*, int)>("inflate");
  static auto* const end = zlib_function<int(Stream*)>("inflateEnd");
  static auto* const crc32 = zlib_function<unsigned long(unsigned long, const char*, unsigned)>("crc32");
  constexpr int raw_deflate = -15;
  constexpr std::int64_t piece = 4 << 20;

  Stream stream{};
  if (begin(&stream, raw_deflate, "1.2", sizeof stream) != 0) throw std::bad_alloc();
  const std::unique_ptr<Stream, int (*)(Stream*)> guard(&stream, end);
  const std::int64_t size = std::ssize(out);
  std::string input;
  std::int64_t consumed = 0;
  unsigned long crc = 0;
  for (std::int64_t done = 0; done < size;) {
    if (stream.avail_in == 0 && consumed < member.size) {
      input = read(member.offset + consumed, std::min({piece, size + 1024, member.size - consumed}));
      consumed += std::ssize(input);
      stream.next_in = input.data();
      stream.avail_in = input.size();
    }
    char* const target = stream.next_out = out.data() + done;
    stream.avail_out = std::min(piece, size - done);
    const int status = advance(&stream, 0);
    crc = crc32(crc, target, stream.next_out - target);
    done += stream.next_out - target;
    const bool finished = status == 1 && done == size;
    if (status != 0 && !finished) damaged();
  }
  if (size == member.inflated_size && crc != member.crc) damaged();
}

}  // namespace fastshard

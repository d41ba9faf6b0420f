// zlib, bzip2 and liblzma are loaded at run time: every Python has them, but clusters often lack their
// headers, and installing must need only a compiler. Each `Stream` mirrors a struct that its library's
// version number fixes.
#include "fastshard/format/inflate.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <initializer_list>
#include <memory>

namespace fastshard {
namespace {

[[noreturn]] void damaged() {
  throw FormatError("a compressed member is damaged or fails its checksum. Copy the file again");
}

class Library {
 public:
  Library(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (handle_ == nullptr) handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    }
    if (handle_ == nullptr) {
      throw IoError(ENOENT, concat("This compressed .npz file needs ", *names.begin(), ". Install it."));
    }
  }

  template <class Function>
  Function* function(const char* name) const {
    void* found = dlsym(handle_, name);
    if (found == nullptr) throw IoError(ENOENT, concat("A compression library lacks ", name, '.'));
    return reinterpret_cast<Function*>(found);
  }

 private:
  void* handle_ = nullptr;
};

const Library& zlib() {
  static const Library library{"libz.so.1"};
  return library;
}

// Each decoder's `advance` gives 0 to go on, and `finished` at the end of its stream.
struct Deflate {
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
  static constexpr int finished = 1;
  static constexpr int raw_deflate = -15;

  int (*start)(Stream*, int, const char*,
               int) = zlib().function<int(Stream*, int, const char*, int)>("inflateInit2_");
  int (*decode)(Stream*, int) = zlib().function<int(Stream*, int)>("inflate");
  int (*end)(Stream*) = zlib().function<int(Stream*)>("inflateEnd");

  int begin(Stream* stream) const { return start(stream, raw_deflate, "1.2", sizeof(Stream)); }
  int advance(Stream* stream) const { return decode(stream, 0); }
};

struct Bzip2 {
  struct Stream {
    const char* next_in;
    unsigned avail_in;
    unsigned total_in[2];
    char* next_out;
    unsigned avail_out;
    unsigned total_out[2];
    void* internals[4];
  };
  static constexpr int finished = 4;

  Library library{"libbz2.so.1", "libbz2.so.1.0"};
  int (*start)(Stream*, int, int) = library.function<int(Stream*, int, int)>("BZ2_bzDecompressInit");
  int (*advance)(Stream*) = library.function<int(Stream*)>("BZ2_bzDecompress");
  int (*end)(Stream*) = library.function<int(Stream*)>("BZ2_bzDecompressEnd");

  int begin(Stream* stream) const { return start(stream, 0, 0); }
};

struct Lzma {
  struct Stream {
    const char* next_in;
    std::size_t avail_in;
    std::uint64_t total_in;
    char* next_out;
    std::size_t avail_out;
    std::uint64_t total_out;
    std::uint64_t internals[11];
  };
  static constexpr int finished = 1;
  static constexpr std::uint64_t most_memory = std::uint64_t{1} << 30;

  Library library{"liblzma.so.5"};
  int (*start)(Stream*, std::uint64_t) = library.function<int(Stream*, std::uint64_t)>("lzma_alone_decoder");
  int (*decode)(Stream*, int) = library.function<int(Stream*, int)>("lzma_code");
  void (*end)(Stream*) = library.function<void(Stream*)>("lzma_end");

  int begin(Stream* stream) const { return start(stream, most_memory); }
  int advance(Stream* stream) const { return decode(stream, 0); }
};

// Decodes `input` and then the member's bytes from `consumed` on.
template <class Decoder>
void decode(const ReadBytes& read, const Deflated& member, std::span<char> out, std::string input = {},
            std::int64_t consumed = 0) {
  static const Decoder decoder;
  static auto* const crc32 = zlib().function<unsigned long(unsigned long, const char*, unsigned)>("crc32");
  constexpr std::int64_t at_once = 4 << 20;

  typename Decoder::Stream stream{};
  if (decoder.begin(&stream) != 0) throw std::bad_alloc();
  const std::unique_ptr<typename Decoder::Stream, decltype(decoder.end)> guard(&stream, decoder.end);
  stream.next_in = input.data();
  stream.avail_in = input.size();
  const std::int64_t size = std::ssize(out);
  unsigned long crc = 0;
  for (std::int64_t done = 0; done < size;) {
    if (stream.avail_in == 0 && consumed < member.size) {
      input = read(member.offset + consumed,
                   std::min({at_once, std::max(size + 1024, consumed), member.size - consumed}));
      consumed += std::ssize(input);
      stream.next_in = input.data();
      stream.avail_in = input.size();
    }
    const bool starved = stream.avail_in == 0;
    char* const target = stream.next_out = out.data() + done;
    stream.avail_out = std::min(at_once, size - done);
    const int status = decoder.advance(&stream);
    crc = crc32(crc, target, stream.next_out - target);
    done += stream.next_out - target;
    const bool finished = status == Decoder::finished && done == size;
    if ((status != 0 && !finished) || (starved && stream.next_out == target)) damaged();
  }
  if (size == member.inflated_size && crc != member.crc) damaged();
}

}  // namespace

void inflate_member(const ReadBytes& read, const Deflated& member, std::span<char> out) {
  if (member.method == 12) {
    decode<Bzip2>(read, member, out);
  } else if (member.method == 14) {
    // ZIP has a version, a length and five bytes of settings. A .lzma file has those five, and a size that
    // may be unknown.
    constexpr std::int64_t header_bytes = 9;
    const std::string header = read(member.offset, header_bytes);
    if (member.size < header_bytes || std::ssize(header) < header_bytes || header[2] != 5) damaged();
    decode<Lzma>(read, member, out, header.substr(4) + std::string(8, '\xFF'), header_bytes);
  } else {
    decode<Deflate>(read, member, out);
  }
}

}  // namespace fastshard

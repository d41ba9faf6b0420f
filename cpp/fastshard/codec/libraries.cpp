// Deflate, zstd, LZ4 and Blosc, from their libraries. The blosc2 wheel holds all four but only Blosc's
// header, so the others' few functions are declared here. cmake/Decoders.cmake checks that they link.
#include "fastshard/codec/decoders.hpp"

#ifdef FASTSHARD_HAS_DECODERS
#include <blosc2.h>
#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <memory>

#include "fastshard/codec/blosc_header.hpp"

// z_stream and zng_stream, which differ only past the members used here.
struct InflateStream {
  const std::byte* next_in;
  unsigned avail_in;
  unsigned long total_in;
  std::byte* next_out;
  unsigned avail_out;
  unsigned long total_out;
  void* rest[8];
};

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void* ZSTD_createDCtx();
std::size_t ZSTD_freeDCtx(void* context);
std::size_t ZSTD_decompressDCtx(void* context, void* out, std::size_t room, const void* in, std::size_t size);
int LZ4_decompress_safe(const void* in, void* out, int size, int room);
int inflateInit2_(InflateStream* stream, int window_bits, const char* version, int size);
int inflate(InflateStream* stream, int flush);
int inflateEnd(InflateStream* stream);
int zng_inflateInit2(InflateStream* stream, int window_bits);
int zng_inflate(InflateStream* stream, int flush);
int zng_inflateEnd(InflateStream* stream);
}
// NOLINTEND(readability-identifier-naming)

namespace fastshard::codec {
namespace {

int at_most_int(std::size_t size) { return static_cast<int>(std::min<std::size_t>(size, INT_MAX)); }

[[noreturn]] void too_long() {
  throw FormatError("its deflate data is damaged, or longer than its shape allows");
}

// These inflate one stream, and say how much they read and wrote.
bool inflate_with_zlib(Bytes in, Room out, bool gzip, std::size_t& read, std::size_t& written) {
  constexpr int finish = 4;
  constexpr int stream_end = 1;
  const int window_bits = gzip ? 31 : 15;
  InflateStream stream{};
  stream.next_in = in.data();
  stream.avail_in = std::min<std::size_t>(in.size(), UINT_MAX);
  stream.next_out = out.data();
  stream.avail_out = std::min<std::size_t>(out.size(), UINT_MAX);
#ifdef FASTSHARD_HAS_ZLIB_NG
  if (zng_inflateInit2(&stream, window_bits) != 0) throw std::bad_alloc();
  const int status = zng_inflate(&stream, finish);
  zng_inflateEnd(&stream);
#else
  if (inflateInit2_(&stream, window_bits, "1.2", sizeof stream) != 0) throw std::bad_alloc();
  const int status = ::inflate(&stream, finish);
  inflateEnd(&stream);
#endif
  read = stream.next_in - in.data();
  written = stream.next_out - out.data();
  if (status != stream_end && stream.avail_out == 0 && stream.avail_in != 0) too_long();
  return status == stream_end;
}

// A fifth faster than zlib-ng, and twice as fast as zlib. No wheel has it, but most machines do.
struct Libdeflate {
  using Inflate = int(void*, const void*, std::size_t, void*, std::size_t, std::size_t*, std::size_t*);

  template <class Function>
  Function* find(const char* name) const {
    return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }

  bool inflate(Bytes in, Room out, bool is_gzip, std::size_t& read, std::size_t& written) const {
    thread_local const std::unique_ptr<void, void (*)(void*)> state(make(), destroy);
    if (!state) throw std::bad_alloc();
    constexpr int out_of_room = 3;
    const int status =
        (is_gzip ? gzip : zlib)(state.get(), in.data(), in.size(), out.data(), out.size(), &read, &written);
    if (status == out_of_room) too_long();
    return status == 0;
  }

  void* library = dlopen("libdeflate.so.0", RTLD_NOW | RTLD_LOCAL);
  void* (*make)() = find<void*()>("libdeflate_alloc_decompressor");
  void (*destroy)(void*) = find<void(void*)>("libdeflate_free_decompressor");
  Inflate* zlib = find<Inflate>("libdeflate_zlib_decompress_ex");
  Inflate* gzip = find<Inflate>("libdeflate_gzip_decompress_ex");
};

using BloscContext = std::unique_ptr<blosc2_context, void (*)(blosc2_context*)>;

BloscContext make_blosc_context() {
  [[maybe_unused]] static const bool ready = (blosc2_init(), true);
  BloscContext context(blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS), blosc2_free_ctx);
  if (!context) throw std::bad_alloc();
  return context;
}

}  // namespace

bool has_libraries() { return true; }

std::int64_t inflate(Bytes in, Room out, bool gzip) {
  static const Libdeflate libdeflate;
  const bool fast = libdeflate.zlib != nullptr && libdeflate.gzip != nullptr;
  std::size_t total = 0;
  do {  // A gzip file may have several members, and padding after them, which gzip ignores.
    std::size_t read = 0;
    std::size_t written = 0;
    const bool whole = fast ? libdeflate.inflate(in, out.subspan(total), gzip, read, written)
                            : inflate_with_zlib(in, out.subspan(total), gzip, read, written);
    if (!whole) damaged("deflate");
    in = in.subspan(read);
    total += written;
  } while (gzip && in.size() > 1 && in[0] == std::byte{0x1F} && in[1] == std::byte{0x8B});
  return static_cast<std::int64_t>(total);
}

std::int64_t unzstd(Bytes in, Room out) {
  thread_local const std::unique_ptr<void, std::size_t (*)(void*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  const std::size_t size = ZSTD_decompressDCtx(context.get(), out.data(), out.size(), in.data(), in.size());
  if (size > out.size()) damaged("zstd");  // Errors are huge numbers.
  return static_cast<std::int64_t>(size);
}

std::int64_t unlz4(Bytes in, Room out) {
  const int size =
      LZ4_decompress_safe(in.data(), out.data(), at_most_int(in.size()), at_most_int(out.size()));
  if (size < 0) damaged("LZ4");
  return size;
}

std::int64_t unblosc(Bytes in, Room out) {
  const BloscHeader header(in);
  if (header.stored_size > std::ssize(in) || header.size > std::ssize(out)) damaged("Blosc");
  // With this variable a context starts threads, which a forked child would wait for in vain.
  static const bool has_threads = std::getenv("BLOSC_NTHREADS") != nullptr;
  thread_local BloscContext context(nullptr, blosc2_free_ctx);
  if (!context) context = make_blosc_context();
  if (header.constant) std::fill_n(out.begin(), header.size, std::byte{0});  // It may be "uninitialised".
  const int size = blosc2_decompress_ctx(context.get(), in.data(), at_most_int(header.stored_size),
                                         out.data(), at_most_int(header.size));
  if (has_threads || header.has_dictionary || size != header.size) context.reset();
  if (size != header.size) damaged("Blosc");
  return size;
}

}  // namespace fastshard::codec

#else

namespace fastshard::codec {

// check_filters lets none of the others be called.
bool has_libraries() { return false; }
std::int64_t inflate(Bytes, Room, bool) { damaged("deflate"); }
std::int64_t unzstd(Bytes, Room) { damaged("zstd"); }
std::int64_t unlz4(Bytes, Room) { damaged("LZ4"); }
std::int64_t unblosc(Bytes, Room) { damaged("Blosc"); }

}  // namespace fastshard::codec

#endif

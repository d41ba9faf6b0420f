// The steps of a bare reader: gathering rows into a batch, reading them into it, and looking at their files.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

// Past the caches. The size is a multiple of the cache line.
void copy_row(char* to, const char* from, std::int64_t size) {
#if defined(__AVX512F__)
  for (std::int64_t at = 0; at < size; at += 64)
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_loadu_si512(from + at));
#elif defined(__x86_64__)
  for (std::int64_t at = 0; at < size; at += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
#else
  std::memcpy(to, from, size);
#endif
}

}  // namespace

extern "C" void gather(const char* const* rows, std::int64_t count, std::int64_t size, char* batch) {
  for (std::int64_t row = 0; row < count; ++row) {
    for (int at = 0; at < 256 && row + 4 < count; at += 64) __builtin_prefetch(rows[row + 4] + at, 0, 2);
    copy_row(batch + row * size, rows[row], size);
  }
}

// Returns the bytes that were read.
extern "C" std::int64_t read_rows(const int* files, const std::int64_t* offsets, std::int64_t count,
                                  std::int64_t size, char* batch) {
  std::vector<char> one(size);
  std::int64_t bytes = 0;
  for (std::int64_t row = 0; row < count; ++row) {
    bytes += pread(files[row], one.data(), size, offsets[row]);
    copy_row(batch + row * size, one.data(), size);
  }
  return bytes;
}

// Returns how many of them could be examined.
extern "C" std::int64_t examine(const int* files, std::int64_t count) {
  std::int64_t examined = 0;
  struct stat status{};
  for (std::int64_t file = 0; file < count; ++file) examined += fstat(files[file], &status) == 0 ? 1 : 0;
  return examined;
}

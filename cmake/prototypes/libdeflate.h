// Stands in for the header that the `deflate` wheel lacks.
#include <stddef.h>
#include <stdint.h>

extern "C" {
struct libdeflate_decompressor;
enum libdeflate_result { LIBDEFLATE_SUCCESS = 0, LIBDEFLATE_INSUFFICIENT_SPACE = 3 };
libdeflate_decompressor* libdeflate_alloc_decompressor();
void libdeflate_free_decompressor(libdeflate_decompressor*);
libdeflate_result libdeflate_zlib_decompress_ex(libdeflate_decompressor*, const void* in, size_t size, void* out,
                                                size_t room, size_t* read, size_t* written);
decltype(libdeflate_zlib_decompress_ex) libdeflate_gzip_decompress_ex, libdeflate_deflate_decompress_ex;
uint32_t libdeflate_crc32(uint32_t crc, const void* bytes, size_t size);
}

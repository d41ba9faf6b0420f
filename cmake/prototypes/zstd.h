// Stands in for the header that the `blosc2` wheel lacks.
#include <stddef.h>

extern "C" {
struct ZSTD_DCtx;
ZSTD_DCtx* ZSTD_createDCtx();
size_t ZSTD_freeDCtx(ZSTD_DCtx*);
size_t ZSTD_decompressDCtx(ZSTD_DCtx*, void* out, size_t room, const void* in, size_t size);
}

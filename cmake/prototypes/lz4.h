// Stands in for the header that the `blosc2` wheel lacks.
extern "C" int LZ4_decompress_safe(const char* in, char* out, int size, int room);

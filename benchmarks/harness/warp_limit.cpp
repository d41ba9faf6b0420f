// The smallest program that warps four float32 planes and normalises them. It is given each sample's map,
// which never leaves the scene, and knows all sizes.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// Mirrors warp_limit.py. The output's (row, column) lies at `origin + row * down + column * across`, as (y,
// x).
struct Warp {
  const float* scene;
  float origin[2];
  float down[2];
  float across[2];
};

namespace {

constexpr std::int64_t scene_side = 1024;
constexpr std::int64_t side = 256;
constexpr std::int64_t planes = 4;
constexpr int lanes = 16;
constexpr std::int64_t rows_ahead = 6;
using Pixel [[gnu::vector_size(16)]] = float;
using Pair [[gnu::vector_size(32)]] = float;
using Floats [[gnu::vector_size(64)]] = float;
using Ints [[gnu::vector_size(64)]] = std::int32_t;

template <class V>
V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

void stream(float* to, Floats values) {
#if defined(__AVX512F__)
  _mm512_stream_ps(to, values);
#else
  std::memcpy(to, &values, sizeof values);
#endif
}

// Treats the vectors as one run, and interleaves its halves. Twice joins planes into pixels, and four times
// parts them again.
void zip(Floats (&v)[planes], int times) {
#pragma GCC unroll 4
  for (int time = 0; time < times; ++time) {
    Floats next[planes];
#pragma GCC unroll 2
    for (std::int64_t i = 0; i < 2; ++i) {
      next[2 * i] =
          __builtin_shufflevector(v[i], v[i + 2], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[2 * i + 1] = __builtin_shufflevector(v[i], v[i + 2], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29,
                                                14, 30, 15, 31);
    }
    std::ranges::copy(next, v);
  }
}

// What a square tile of the output needs of the scene, with each pixel's channels side by side.
struct Staged {
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t width = 0;
  std::vector<std::int64_t> begins;
  std::vector<std::int64_t> ends;
  std::vector<Pixel> pixels = std::vector<Pixel>(scene_side * scene_side / 2);
};

void stage(const Warp& warp, float y, float x, std::int64_t tile, Staged& staged) {
  const auto half = static_cast<float>(tile - 1) / 2;
  y += half * (warp.down[0] + warp.across[0]);
  x += half * (warp.down[1] + warp.across[1]);
  const float reach = half * (std::abs(warp.down[0]) + std::abs(warp.across[0])) + 2;
  const auto rows = static_cast<std::int64_t>(2 * reach) + 2;
  staged.top = static_cast<std::int64_t>(y - reach);
  staged.left = static_cast<std::int64_t>(x - reach) / lanes * lanes;
  staged.width = (rows / lanes + 3) * lanes + 4;
  staged.begins.assign(rows + rows_ahead, 0);
  staged.ends.assign(rows + rows_ahead, 0);
  for (std::int64_t row = 0; row < rows; ++row) {
    float low = -reach;
    float high = reach;
    for (const float* axis : {warp.down, warp.across}) {
      const float margin =
          half * (axis[0] * axis[0] + axis[1] * axis[1]) + 1.1F * (std::abs(axis[0]) + std::abs(axis[1]));
      const float middle = (y - static_cast<float>(staged.top + row)) * axis[0] / axis[1];
      low = std::max(low, middle - margin / std::abs(axis[1]));
      high = std::min(high, middle + margin / std::abs(axis[1]));
    }
    if (low > high) continue;
    staged.begins[row] = static_cast<std::int64_t>(x + low) / lanes * lanes;
    staged.ends[row] = static_cast<std::int64_t>(x + high) + 1;
  }
  for (std::int64_t row = -rows_ahead; row < rows; ++row) {
    const auto at = [&](std::int64_t plane, std::int64_t line, std::int64_t column) {
      return warp.scene + (plane * scene_side + staged.top + line) * scene_side + column;
    };
    for (std::int64_t plane = 0, later = row + rows_ahead; plane < planes; ++plane) {
      for (std::int64_t column = staged.begins[later]; column < staged.ends[later]; column += lanes)
        __builtin_prefetch(at(plane, later, column), 0, 2);
    }
    if (row < 0) continue;
    for (std::int64_t column = staged.begins[row]; column < staged.ends[row]; column += lanes) {
      Floats v[planes];
      for (std::int64_t plane = 0; plane < planes; ++plane) v[plane] = load<Floats>(at(plane, row, column));
      zip(v, 2);
      std::memcpy(&staged.pixels[row * staged.width + column - staged.left], v, sizeof v);
    }
  }
}

void make_tile(const Warp warp, std::int64_t top, std::int64_t left, std::int64_t tile, float mean,
               float scale, float* target) {
  static Staged staged;
  const auto place = [&](int axis, std::int64_t row, std::int64_t column) {
    return warp.origin[axis] + static_cast<float>(row) * warp.down[axis] +
           static_cast<float>(column) * warp.across[axis];
  };
  stage(warp, place(0, top, left), place(1, top, left), tile, staged);
  const Floats steps{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Pixel* const pixels = staged.pixels.data();
  const auto width = static_cast<std::int32_t>(staged.width);
  for (std::int64_t row = top; row < top + tile; ++row) {
    for (std::int64_t column = left; column < left + tile; column += lanes) {
      const Floats y = place(0, row, column) - static_cast<float>(staged.top) + steps * warp.across[0];
      const Floats x = place(1, row, column) - static_cast<float>(staged.left) + steps * warp.across[1];
      const auto whole_y = __builtin_convertvector(y, Ints);
      const auto whole_x = __builtin_convertvector(x, Ints);
      const Ints offsets = whole_y * width + whole_x;
      const Floats below = y - __builtin_convertvector(whole_y, Floats);
      const Floats beside = x - __builtin_convertvector(whole_x, Floats);
      Floats v[planes];
#pragma GCC unroll 4
      for (int i = 0; i < lanes; i += 4) {
        const auto pair = [&](int lane) {
          const auto upper = load<Pair>(pixels + offsets[lane]);
          return upper + (load<Pair>(pixels + offsets[lane] + width) - upper) * below[lane];
        };
        const Floats a = __builtin_shufflevector(pair(i), pair(i + 1), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,
                                                 12, 13, 14, 15);
        const Floats b = __builtin_shufflevector(pair(i + 2), pair(i + 3), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
                                                 11, 12, 13, 14, 15);
        const Floats near =
            __builtin_shufflevector(a, b, 0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27);
        const Floats far =
            __builtin_shufflevector(a, b, 4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31);
        Floats weights;
#pragma GCC unroll 16
        for (int lane = 0; lane < lanes; ++lane) weights[lane] = beside[i + lane / 4];
        v[i / 4] = near + (far - near) * weights;
      }
      zip(v, 4);
      for (std::int64_t plane = 0; plane < planes; ++plane)
        stream(target + (plane * side + row) * side + column, (v[plane] - mean) * scale);
    }
  }
}

}  // namespace

extern "C" void warp_all(const Warp* warps, std::int64_t count, std::int64_t tile, float mean, float scale,
                         float* target) {
  for (std::int64_t sample = 0; sample < count; ++sample, target += planes * side * side) {
    for (std::int64_t top = 0; top < side; top += tile) {
      for (std::int64_t left = 0; left < side; left += tile)
        make_tile(warps[sample], top, left, tile, mean, scale, target);
    }
  }
}

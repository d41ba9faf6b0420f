// Every instruction set against xtensor. Buffers have their exact sizes, so that AddressSanitizer sees
// any access past an edge.
#pragma once

#include <cmath>
#include <cstring>
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/misc/xmanipulation.hpp>

#include "fastshard/cpu/sweeps.hpp"
#include "fastshard/kernels/dispatch.hpp"

namespace fastshard::testing {

using Picture = xt::xtensor<double, 3>;  // C, H, W. It holds small whole numbers, which every type can.

template <class T>
void append(std::vector<std::byte>& bytes, T value) {
  bytes.resize(bytes.size() + sizeof value);
  std::memcpy(&bytes[bytes.size() - sizeof value], &value, sizeof value);
}

// Exact for normal numbers of up to 8 significant bits.
inline std::uint16_t to_half(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits >> 16 & 0x8000) | (value == 0 ? 0 : ((bits & 0x7FFFFFFF) >> 13) - (112 << 10));
}

// After `lead` bytes, which put it out of alignment.
inline std::vector<std::byte> encode(const Picture& planar, DType type, bool channels_last,
                                     std::size_t lead) {
  const Picture picture = channels_last ? Picture(xt::transpose(planar, {1, 2, 0})) : planar;
  std::vector<std::byte> bytes(lead);
  for (const double value : picture) {
    const auto single = static_cast<float>(value);
    switch (type) {
      case DType::uint8:
        append(bytes, static_cast<std::uint8_t>(value));
        break;
      case DType::int16:
        append(bytes, static_cast<std::int16_t>(value));
        break;
      case DType::int64:
        append(bytes, static_cast<std::int64_t>(value));
        break;
      case DType::float16:
        append(bytes, to_half(single));
        break;
      case DType::bfloat16:
        append(bytes, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(single) >> 16));
        break;
      case DType::float32:
        append(bytes, single);
        break;
      default:
        append(bytes, value);
    }
  }
  return {bytes.begin(), bytes.end()};
}

// For whole rows. The loader refuses to turn what is not square, but the kernels can.
inline Sweeps sweeps_for(const Field& field, const Array& array, const std::string& letters, int orientation,
                         const Kernels& kernels) {
  FieldLayout layout(field, array, {letters, true, array.row_shape, {-1, -1, -1}, {{}, {}, {}}, {{}, {}, {}}},
                     {}, "field");
  layout.find('H')->role = along_height;
  layout.find('W')->role = along_width;
  if ((orientation & transposed) != 0) std::swap(layout.find('H')->extent, layout.find('W')->extent);
  std::vector<Region::Axis> whole{{{0, 1}, {}}};
  for (const std::int64_t extent : array.row_shape) whole.push_back({{0, extent}, {}});
  Shape strides = dense_strides(array.row_shape, size_of(array.dtype));
  strides.insert(strides.begin(), 0);
  return {with_steps({}, layout, false, nullptr, false).moving(orientation, false),
          orientation,
          Region(array, whole),
          {nullptr, strides.data()},
          kernels};
}

struct Case {
  explicit Case(std::uint64_t seed) : key(seed) {
    using enum DType;
    const bool photo = seed % 6 == 5;  // Interleaved bytes have kernels of their own.
    from = photo ? uint8 : choose({uint8, int16, int64, float16, bfloat16, float32, float64});
    normalised = choose({false, true});
    to = normalised ? choose({float16, bfloat16, float32, float64}) : choose({from, from, int64, float32});
    const auto side = [&] {
      return choose<std::size_t>({1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 32, 33, 63, 64, 65, 97});
    };
    picture =
        Picture::from_shape({choose<std::size_t>({1, 2, 3, 4, 5, 17}), side(), side() + (photo ? 63 : 0)});
    for (double& value : picture) value = static_cast<double>((key = mix(key + 1)) % 128);
    stored_last = photo || choose({false, true});
    output_last = choose({false, false, true});
    if (seed % 6 != 4) return;
    // So have 4-byte elements that are turned into whole cache lines.
    from = to = float32;
    stored_last = output_last = false;
    picture =
        Picture::from_shape({2, choose<std::size_t>({16, 48, 80}), choose<std::size_t>({4, 7, 18, 256})});
    for (double& value : picture) value = static_cast<double>((key = mix(key + 1)) % 128);
  }

  template <class T>
  T choose(std::initializer_list<T> options) {
    return options.begin()[(key = mix(key + 1)) % options.size()];
  }

  Sweeps sweeps(int orientation, const Kernels& kernels) const {
    const auto channels = static_cast<std::int64_t>(picture.shape(0));
    const auto height = static_cast<std::int64_t>(picture.shape(1));
    const auto width = static_cast<std::int64_t>(picture.shape(2));
    Array array;
    array.dtype = from;
    array.row_shape = stored_last ? Shape{height, width, channels} : Shape{channels, height, width};
    Field field{.dtype = to, .to_layout = output_last ? "HWC" : "CHW"};
    for (std::int64_t c = 0; normalised && c < channels; ++c) {
      field.mean.push_back(static_cast<double>(c));
      field.std.push_back(1 << c % 3);
    }
    return sweeps_for(field, array, stored_last ? "HWC" : "CHW", orientation, kernels);
  }

  Picture expected(int orientation) const {
    Picture result = picture;
    if ((orientation & transposed) != 0) result = Picture(xt::transpose(result, {0, 2, 1}));
    if ((orientation & flip_y) != 0) result = Picture(xt::flip(result, 1));
    if ((orientation & flip_x) != 0) result = Picture(xt::flip(result, 2));
    for (std::size_t i = 0; normalised && i < result.size(); ++i) {
      const std::size_t c = i / (result.shape(1) * result.shape(2));
      result.flat(i) = (result.flat(i) - static_cast<double>(c)) / (1 << c % 3);
    }
    return result;
  }

  std::uint64_t key;
  DType from;
  DType to;
  bool normalised;
  bool stored_last;
  bool output_last;
  Picture picture;
};

// By `seed`: in one to three portions, in order or not, and past the caches or not.
inline std::vector<std::byte> produce(const Sweeps& sweeps, const Kernels& kernels, const std::byte* source,
                                      std::size_t size, std::size_t lead, std::uint64_t seed) {
  const auto portions = static_cast<std::int64_t>(seed % 3 + 1);
  std::vector<std::byte> scratch(sweeps.scratch_bytes());
  std::vector<std::byte> target(size);
  Seam seam{};
  for (std::int64_t portion = 0; portion < portions; ++portion) {
    sweeps.run({source,
                &target[lead],
                scratch.data(),
                {source, &sweeps.first()},
                seed % 7 < 4 ? &seam : nullptr,
                {seed % 2 == 0 ? portion : portions - 1 - portion, portions}});
  }
  kernels.finish(seam);
  return target;
}

// The instruction sets and orientations that get a random case wrong; empty if none does.
inline std::string disagreements(std::uint64_t seed) {
  const Case given(seed);
  const std::size_t lead = seed % 4;
  const std::size_t target_lead = seed % 5 * size_of(given.to);

  const std::vector<std::byte> source = encode(given.picture, given.from, given.stored_last, lead);
  std::string found;
  for (int orientation = 0; orientation < flip_z; ++orientation) {
    const std::vector<std::byte> expected =
        encode(given.expected(orientation), given.to, given.output_last, target_lead);
    for (const Kernels* kernels : supported_kernels()) {
      if (produce(given.sweeps(orientation, *kernels), *kernels, &source[lead], expected.size(), target_lead,
                  seed) != expected)
        found += concat("seed ", seed, ", ", kernels->name, ", orientation ", orientation, '\n');
    }
  }
  return found;
}

}  // namespace fastshard::testing

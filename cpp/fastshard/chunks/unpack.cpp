#include "fastshard/chunks/unpack.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace fastshard::chunks {
namespace {

template <class T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Elements with one scale and offset.
struct Run {
  const Packing& packing;
  Calibration calibration;
  const std::byte* from;
  std::byte* to;
  std::int64_t count;
};

template <class Stored, class Value>
void mark_missing(const Run& run, Value mark) {
  const std::byte* __restrict from = run.from;
  std::byte* __restrict to = run.to;
  const std::int64_t count = run.count;
  for (const Item& item : run.packing.missing) {
    const auto missing = load<Stored>(item.data());
    for (std::int64_t i = 0; i < count; ++i) {
      auto value = load<Value>(to + i * sizeof(Value));
      value = load<Stored>(from + i * sizeof(Stored)) == missing ? mark : value;
      std::memcpy(to + i * sizeof value, &value, sizeof value);
    }
  }
}

// To the nearest, and of two the even one. Unlike nearbyint, it vectorises on every instruction set.
double whole(double value) {
  const double shift = std::copysign(0x1p52, value);
  return std::abs(value) < 0x1p52 ? (value + shift) - shift : value;
}

template <class Stored, class Work, class Value, bool Round>
void to_reals(const Run& run) {
  const auto scale = static_cast<Work>(run.calibration.scale);
  const auto offset = static_cast<Work>(run.calibration.offset);
  const std::byte* __restrict from = run.from;
  std::byte* __restrict to = run.to;
  const std::int64_t count = run.count;
  for (std::int64_t i = 0; i < count; ++i) {
    const Work exact = static_cast<Work>(load<Stored>(from + i * sizeof(Stored))) * scale + offset;
    const auto value = static_cast<Value>(Round ? whole(exact) : exact);
    std::memcpy(to + i * sizeof value, &value, sizeof value);
  }
  mark_missing<Stored>(run, static_cast<Value>(NAN));
}

template <class Stored, class Value>
void widen(const Run& run) {
  const std::byte* __restrict from = run.from;
  std::byte* __restrict to = run.to;
  const std::int64_t count = run.count;
  for (std::int64_t i = 0; i < count; ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse)
    const auto value = static_cast<Value>(load<Stored>(from + i * sizeof(Stored)));
    std::memcpy(to + i * sizeof value, &value, sizeof value);
  }
  if (run.packing.mark) mark_missing<Stored>(run, static_cast<Value>(*run.packing.mark));
}

template <class Stored, class Value>
void to_integers(const Run& run) {
  const auto [scale, offset] = run.calibration;
  const Packing& packing = run.packing;
  if constexpr (std::is_integral_v<Stored>) {
    if (scale == 1 && offset == 0 && (packing.mark || packing.missing.empty()))
      return widen<Stored, Value>(run);
  }
  // Nanoseconds since 1970 have more digits than a double.
  using Work = std::conditional_t<std::is_same_v<Stored, std::int64_t>, long double, double>;
  using Limits = std::numeric_limits<Value>;
  for (std::int64_t i = 0; i < run.count; ++i) {
    const auto stored = load<Stored>(run.from + i * sizeof(Stored));
    const Work exact = std::rint(static_cast<Work>(stored) * scale + offset);
    const auto is_it = [&](const Item& item) { return load<Stored>(item.data()) == stored; };
    Value value = exact < 0 ? Limits::min() : Limits::max();
    if (std::isnan(exact) || std::ranges::any_of(packing.missing, is_it)) {
      if (!packing.mark) throw FormatError("a value is missing, which no integer can say. Give fill_nan");
      value = static_cast<Value>(*packing.mark);
    } else if (exact > static_cast<Work>(Limits::min()) && exact < static_cast<Work>(Limits::max())) {
      value = static_cast<Value>(exact);
    }
    std::memcpy(run.to + i * sizeof value, &value, sizeof value);
  }
}

using Unpacker = void (*)(const Run&);

template <class Stored>
Unpacker unpacker_from(const Packing& packing) {
  switch (packing.unpacked) {
    case DType::int16:
      return to_integers<Stored, std::int16_t>;
    case DType::int32:
      return to_integers<Stored, std::int32_t>;
    case DType::int64:
      return to_integers<Stored, std::int64_t>;
    case DType::float64:
      return packing.round ? to_reals<Stored, double, double, true> : to_reals<Stored, double, double, false>;
    default:
      if (packing.round) return to_reals<Stored, double, float, true>;
      return packing.single ? to_reals<Stored, float, float, false> : to_reals<Stored, double, float, false>;
  }
}

Unpacker unpacker_of(const Packing& packing, DType type) {
  switch (type) {
    case DType::int8:
      return unpacker_from<std::int8_t>(packing);
    case DType::int16:
      return unpacker_from<std::int16_t>(packing);
    case DType::int32:
      return unpacker_from<std::int32_t>(packing);
    case DType::int64:
      return unpacker_from<std::int64_t>(packing);
    case DType::uint16:
      return unpacker_from<std::uint16_t>(packing);
    case DType::uint32:
      return unpacker_from<std::uint32_t>(packing);
    case DType::uint64:
      return unpacker_from<std::uint64_t>(packing);
    case DType::float32:
      return unpacker_from<float>(packing);
    case DType::float64:
      return unpacker_from<double>(packing);
    default:
      return unpacker_from<std::uint8_t>(packing);
  }
}

}  // namespace

void unpack(const Packing& packing, DType type, std::span<const Selection> box, const std::byte* from,
            std::byte* to, Portion portion) {
  constexpr std::int64_t longest_run = 2048;  // Both passes over it hit the L1 cache.
  const Unpacker unpacker = unpacker_of(packing, type);
  const std::int64_t end = portion.end(count_of(box));
  const Selection* const bands = packing.bands.empty() ? nullptr : &box[packing.band_axis];
  for (std::int64_t i = portion.first(count_of(box)); i < end;) {
    Run run{packing,
            {packing.scale, packing.offset},
            from + i * size_of(type),
            to + i * size_of(packing.unpacked),
            std::min(longest_run, end - i)};
    if (bands != nullptr) {
      const std::int64_t place = i / bands->step % bands->count;
      run.calibration = packing.bands[bands->index(bands->reversed ? bands->count - 1 - place : place)];
      run.count = std::min(run.count, bands->step - i % bands->step);
    }
    unpacker(run);
    i += run.count;
  }
}

}  // namespace fastshard::chunks

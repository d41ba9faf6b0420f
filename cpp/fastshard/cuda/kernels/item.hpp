// What a kernel is given, and how it reaches memory.
#pragma once

#include "fastshard/cuda/kernels/numbers.hpp"

namespace fastshard::cuda {

template <class T>
T* pointer_to(const Launch& launch, Address address) {
  const auto space = static_cast<Space>(address >> offset_bits);
  std::uint64_t base = space == Space::parcel ? launch.parcel : 0;
  base = space == Space::scratch ? launch.scratch : base;
  base = space == Space::resident ? launch.resident : base;
  base = space == Space::output ? launch.output : base;
  return same_bits<T*>(base + (address & ((Address{1} << offset_bits) - 1)));
}

// What lies behind `count` of those.
template <class Next, class T>
const Next* following(const T* first, std::int64_t count = 1) {
  return reinterpret_cast<const Next*>(first + count);
}

struct Item {
  template <class T>
  T* at(Address address) const {
    return pointer_to<T>(launch, address);
  }
  template <class Task>
  const Task& task() const {
    return *at<const Task>(entry.task);
  }

  Launch launch;
  Entry entry;
  std::uint32_t index;
};

// Calls visit(an unsigned integer of that size).
template <class Visit>
void with_size(int size, const Visit& visit) {
  if (size == 4) return visit(std::uint32_t{});
  if (size == 1) return visit(std::uint8_t{});
  if (size == 2) return visit(std::uint16_t{});
  visit(std::uint64_t{});
}

inline Bits load(const char* from, int size) {
  Bits bits = 0;
  with_size(size, [&](auto word) { bits = *reinterpret_cast<const decltype(word)*>(from); });
  return bits;
}

inline void store(char* to, int size, Bits bits) {
  with_size(size,
            [&](auto word) { *reinterpret_cast<decltype(word)*>(to) = static_cast<decltype(word)>(bits); });
}

template <void (*kernel)(const Item&)>
void run_thread(const Launch& launch, std::uint64_t thread) {
  if (thread >> launch.lane_bits >= launch.count) return;
  const std::uint32_t lanes = 1U << launch.lane_bits;
  Item item{launch, pointer_to<const Entry>(launch, launch.entries)[thread >> launch.lane_bits],
            static_cast<std::uint32_t>(thread & (lanes - 1))};
  for (; item.index < item.entry.items; item.index += lanes) kernel(item);
}

}  // namespace fastshard::cuda

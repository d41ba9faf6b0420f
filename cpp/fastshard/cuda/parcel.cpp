#include "fastshard/cuda/parcel.hpp"

#include <cstring>

namespace fastshard::cuda {

Address Parcel::place(const Ops& ops) {
  const std::lock_guard lock(mutex_);
  Address& address = placed_[&ops];
  if (address == 0) {
    address = allocate(ops.bytes());
    std::memcpy(at(address), ops.words.data(), ops.bytes());
  }
  return address;
}

bool Parcel::reserve_fill(std::int64_t bytes) {
  if (filled_.fetch_add(bytes) + bytes <= room_.fill_bytes) return true;
  filled_ -= bytes;
  return false;
}

void Parcel::add(Part part) {
  const std::lock_guard lock(mutex_);
  parts_.push_back(std::move(part));
}

void Parcel::discard(std::int64_t lot) {
  const std::lock_guard lock(mutex_);
  std::erase_if(parts_, [&](const Part& part) { return part.lot == lot; });
}

void Parcel::seal() {
  std::map<std::pair<Stage, std::size_t>, std::vector<std::span<const Entry>>> lists;
  for (const Part& part : parts_) {
    for (const List& list : part.lists) lists[{list.stage, list.output}].emplace_back(list.entries);
  }
  try {
    for (const auto& [key, pieces] : lists) {
      Sealed all{key.first, key.second, 0, 0, 0};
      for (const std::span<const Entry> piece : pieces) all.count += piece.size();
      all.entries = allocate(all.count * static_cast<std::int64_t>(sizeof(Entry)));
      auto* next = reinterpret_cast<Entry*>(at(all.entries));
      for (const std::span<const Entry> piece : pieces) {
        next = std::ranges::copy(piece, next).out;
        for (const Entry& entry : piece) all.items += entry.items;
      }
      sealed_.push_back(all);
    }
  } catch (const ParcelIsFull&) {
    give_up();
  }
}

void Parcel::clear() {
  used_ = scratch_used_ = filled_ = 0;
  full_ = false;
  placed_.clear();
  parts_.clear();
  sealed_.clear();
}

}  // namespace fastshard::cuda

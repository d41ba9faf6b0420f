#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "fastshard/cuda/program.hpp"
#include "fastshard/cuda/residency.hpp"
#include "fastshard/cuda/stages.hpp"

namespace fastshard::cuda {

// The batch needs more than was planned, and is to be made on the host.
struct ParcelIsFull {};

// All that the GPU is sent for one batch: the boxes that it lacks, the outputs that the host makes, and the
// tasks. Threads write it in parts, and it calls no driver. All but `seal` and `clear` is thread-safe.
class Parcel {
 public:
  static constexpr std::int64_t alignment = 32;

  struct Room {
    std::int64_t bytes = 0;
    std::int64_t fill_bytes = 0;  // Of those, for data that is to stay on the GPU.
    std::int64_t scratch_bytes = 0;
  };
  // The entries of one stage, for one output.
  struct List {
    Stage stage;
    std::size_t output;
    std::vector<Entry> entries;
  };
  struct Part {
    std::int64_t lot;
    std::vector<List> lists = {};
    std::vector<Residency::Claim> claims = {};
    std::vector<std::size_t> unproven = {};
  };
  struct Sealed {
    Stage stage;
    std::size_t output;
    Address entries;
    std::uint32_t count;
    std::int64_t items;
  };

  Parcel(std::byte* memory, Room room) : memory_(memory), room_(room) {}

  const Room& room() const { return room_; }
  std::byte* at(Address address) const { return memory_ + (address - address_in(Space::parcel, 0)); }
  bool holds(const std::byte* place) const {
    return std::less_equal()(memory_, place) && std::less()(place, memory_ + room_.bytes);
  }
  // These three throw ParcelIsFull.
  Address allocate(std::int64_t bytes) { return address_in(Space::parcel, take(used_, bytes, room_.bytes)); }
  Address allocate_scratch(std::int64_t bytes) {
    return address_in(Space::scratch, take(scratch_used_, bytes, room_.scratch_bytes));
  }
  Address place(const Ops& ops);  // Once, if they outlive the parcel.
  bool may_fill(std::int64_t bytes) const { return filled_ + bytes <= room_.fill_bytes; }
  bool reserve_fill(std::int64_t bytes);

  void add(Part part);
  void discard(std::int64_t lot);  // The parts that it has added.
  bool is_full() const { return full_; }
  void give_up() { full_ = true; }
  std::vector<Part>& parts() { return parts_; }

  // Writes the lists, in the order of their launches. It may then be found full.
  void seal();
  void clear();
  const std::vector<Sealed>& sealed() const { return sealed_; }
  std::span<const std::byte> contents() const { return {memory_, static_cast<std::size_t>(used_)}; }

  // For each output, and set before any part is written. One that the GPU makes has a stand-in for its
  // target.
  std::vector<std::int64_t> output_bytes;
  std::vector<std::byte*> targets;

 private:
  static std::int64_t take(std::atomic<std::int64_t>& used, std::int64_t bytes, std::int64_t room) {
    bytes = (bytes + alignment - 1) / alignment * alignment;
    const std::int64_t start = used.fetch_add(bytes, std::memory_order_relaxed);
    if (start + bytes > room) throw ParcelIsFull{};
    return start;
  }

  std::byte* memory_;
  Room room_;
  std::atomic<std::int64_t> used_ = 0;
  std::atomic<std::int64_t> scratch_used_ = 0;
  std::atomic<std::int64_t> filled_ = 0;
  std::atomic<bool> full_ = false;
  std::mutex mutex_;
  std::map<const Ops*, Address> placed_;
  std::vector<Part> parts_;
  std::vector<Sealed> sealed_;
};

}  // namespace fastshard::cuda

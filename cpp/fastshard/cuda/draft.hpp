#pragma once

#include <cstring>

#include "fastshard/cuda/parcel.hpp"

namespace fastshard::cuda {

// An address, and the memory that it belongs to. One bad access would end all use of the GPU in this process,
// so the reach of each task is checked against this before it is listed.
struct Spot {
  Spot() = default;
  Spot(Address start, std::int64_t bytes) : at(start), after(bytes) {}

  Spot operator+(std::int64_t bytes) const {
    Spot moved = *this;
    moved.at += bytes;
    moved.before += bytes;
    moved.after -= bytes;
    return moved;
  }
  // Returns `at`. Throws unless those offsets from it, up to `end`, are within.
  Address checked(std::int64_t first, std::int64_t end) const;

  Address at = 0;
  std::int64_t before = 0;
  std::int64_t after = 0;
};

// A count that kernels hold in 32 bits. A batch with a larger one is made on the host.
inline std::uint32_t narrowed(std::int64_t count) {
  if (count > INT32_MAX) throw ParcelIsFull{};
  return static_cast<std::uint32_t>(count);
}

// One thread's part of a parcel, while it is written.
class Draft {
 public:
  Draft(Parcel& parcel, std::int64_t lot)
      : parcel_(parcel),
        part_{lot},
        lists_((parcel.output_bytes.size() + 1) * static_cast<int>(Stage::count)) {}

  Parcel& parcel() const { return parcel_; }
  Parcel::Part& part() { return part_; }
  // Entries that are added from now on go with this one.
  void choose_output(std::size_t output) { output_ = output; }
  void choose_no_output() { output_ = parcel_.output_bytes.size(); }
  Spot output() const { return {address_in(Space::output, 0), parcel_.output_bytes[output_]}; }

  Spot allocate(std::int64_t bytes);
  Spot allocate_scratch(std::int64_t bytes) { return {parcel_.allocate_scratch(bytes), bytes}; }
  // `lasting` ones outlive the parcel, which then holds them once.
  Address place(const Ops& ops, bool lasting);
  // A task, and the arrays that follow it.
  template <class Task, class... Tails>
  Address write(const Task& task, const Tails&... tails) {
    const Address address = allocate((sizeof task + ... + std::span(tails).size_bytes())).at;
    std::byte* next = parcel_.at(address);
    for (const auto bytes : {std::span<const std::byte>(std::as_bytes(std::span(&task, 1))),
                             std::span<const std::byte>(std::as_bytes(std::span(tails)))...})
      next = std::ranges::copy(bytes, next).out;
    return address;
  }
  void add(Stage stage, const Entry& entry) {
    std::uint32_t& list = lists_[output_ * static_cast<int>(Stage::count) + static_cast<int>(stage)];
    if (list == 0) {
      part_.lists.push_back({stage, output_, {}});
      list = part_.lists.size();
    }
    part_.lists[list - 1].entries.push_back(entry);
  }
  void finish() { parcel_.add(std::move(part_)); }

 private:
  Parcel& parcel_;
  Parcel::Part part_;
  std::vector<std::uint32_t> lists_;  // For each output and stage, the list's place in the part plus 1.
  std::size_t output_ = 0;
  std::pair<const Ops*, Address> last_placed_{};
};

}  // namespace fastshard::cuda

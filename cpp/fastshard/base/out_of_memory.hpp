#pragma once

#include <new>

#include "fastshard/base/errors.hpp"

namespace fastshard {

// A failed allocation that says what it was for, and what would need less.
class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(std::int64_t bytes, std::string_view purpose, std::string_view remedy)
      : message_(concat("Out of memory while allocating ", format_bytes(bytes), " for ", purpose, ". ",
                        remedy, ", or give the job more memory (also see `ulimit -v`).")) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without allocating.
};

// Returns `allocate()`. `purpose()` is called only if that runs out of memory.
template <class Purpose, class Allocate>
auto allocating(std::int64_t bytes, const Purpose& purpose, std::string_view remedy,
                const Allocate& allocate) {
  try {
    return allocate();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(bytes, purpose(), remedy);
  }
}

}  // namespace fastshard

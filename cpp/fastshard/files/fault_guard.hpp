// Turns the SIGBUS from a mapped file that shrank, or whose disk failed, into a return value.
#pragma once

namespace fastshard {

// Installs the handler unless it is in place. Python's faulthandler and torch's workers replace it, so
// call this before each batch. Faults outside `run_guarded` go on to the handler it found.
void arm_fault_guard();

namespace detail {
const void* run_guarded(void (*body)(const void*), const void* context);
}

// Returns the address that faulted, or null. A fault leaves `body` by a jump, so it must own nothing.
template <class Body>
const void* run_guarded(const Body& body) {
  return detail::run_guarded([](const void* context) { (*static_cast<const Body*>(context))(); }, &body);
}

}  // namespace fastshard

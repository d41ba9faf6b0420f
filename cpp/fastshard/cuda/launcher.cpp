#include "fastshard/cuda/launcher.hpp"

namespace fastshard::cuda {

extern const char* const kernel_ptx;  // From cmake/Cuda.cmake. Empty in a build without NVRTC.

namespace {

// Longer lanes spread the cost of reading their entry, as long as there are enough to fill a large GPU.
constexpr std::int64_t wanted_threads = 1 << 19;
constexpr std::int64_t max_items_in_lane = 4;

// The driver compiles the PTX once in each process, and keeps the result on disk.
const std::vector<Handle>& functions_on(int gpu) {
  require_kernels();
  const Session session(gpu);
  static std::mutex mutex;
  static std::map<int, std::vector<Handle>> loaded;
  const std::lock_guard lock(mutex);
  if (const auto found = loaded.find(gpu); found != loaded.end()) return found->second;
  Handle module = nullptr;
  session.check(session->load_module(&module, kernel_ptx), "load fastshard's kernels");
  std::vector<Handle> functions;
#define FASTSHARD_NAME(name) "fastshard_" #name,
  for (const char* name : {FASTSHARD_CUDA_KERNELS(FASTSHARD_NAME)})
    session.check(session->get_function(&functions.emplace_back(), module, name), "find a kernel");
#undef FASTSHARD_NAME
  return loaded[gpu] = std::move(functions);
}

Handle new_event(const Session& session) {
  Handle event = nullptr;
  session.check(session->create_event(&event, Driver::sleeping_untimed_event), "make an event");
  return event;
}

void record(const Session& session, Handle event, Handle stream) {
  session.check(session->record_event(event, stream), "record an event");
}

void follow(const Session& session, Handle stream, Handle event) {
  session.check(session->wait_for_event(stream, event, 0), "order two streams");
}

std::uint32_t lane_bits_for(const Parcel::Sealed& list) {
  const std::int64_t in_lane = std::clamp<std::int64_t>(list.items / wanted_threads, 1, max_items_in_lane);
  return std::bit_width(static_cast<std::uint64_t>((list.items - 1) / list.count / in_lane));
}

// For destructors. Where the driver has failed or is gone, so is what was to be freed.
template <class Free>
void free_quietly(int gpu, int depth, const Free& free) noexcept {
  try {
    if (depth == fork_depth()) free(Session(gpu));
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace

void require_kernels() {
  if (*kernel_ptx != 0) return;
  throw std::runtime_error(
      "device_memory needs fastshard's GPU kernels, and this build was made without NVRTC. Install a "
      "published "
      "wheel, or build it again with the package nvidia-cuda-nvrtc-cu11 installed.");
}

PinnedBlock::PinnedBlock(int own_gpu, std::int64_t size) : gpu(own_gpu), bytes(size) {
  const Session session(gpu);
  session.check(session->allocate_pinned(&memory, bytes, 0), concat("pin ", format_bytes(bytes)).c_str());
  const int result = session->create_event(&arrived, Driver::sleeping_untimed_event);
  if (result != 0) session->free_pinned(memory);
  session.check(result, "make an event");
}

PinnedBlock::~PinnedBlock() {
  free_quietly(gpu, depth, [&](const Session& session) {
    session->synchronize_event(arrived);
    session->destroy_event(arrived);
    session->free_pinned(memory);
  });
}

void PinnedBlock::wait_until_sent() const {
  const Session session(gpu);
  session.check(session->synchronize_event(arrived), "finish a copy");
}

Launcher::Launcher(int gpu) : gpu_(gpu), functions_(&functions_on(gpu)) {
  const Session session(gpu);
  session.check(session->create_stream(&copies_, Driver::non_blocking_stream), "make a stream");
  marker_ = new_event(session);
  for (Slot& slot : slots_) slot.consumed = new_event(session);
}

Launcher::~Launcher() {
  free_quietly(gpu_, depth_, [&](const Session& session) {
    wait();
    for (const Handle event : {marker_, slots_[0].consumed, slots_[1].consumed})
      session->destroy_event(event);
    session->destroy_stream(copies_);
  });
}

void Launcher::refuse_capture(Handle stream) const {
  const Session session(gpu_);
  int status = 0;
  session.check(session->is_capturing(stream, &status), "tell a stream's state");
  if (status == 0) return;
  throw std::runtime_error(
      "A batch was asked for while its stream captures a CUDA graph, which would replay that one batch. Take "
      "it before the capture, and copy later ones into the graph's input.");
}

void Launcher::use(const Memory& memory, Handle stream) {
  const Session session(gpu_);
  memory_ = memory;
  for (Slot& slot : slots_) {
    record(session, slot.consumed, stream);
    slot.sending = 0;
  }
}

int Launcher::slot_of(const Session& session, const Parcel& parcel, PinnedBlock& block) {
  if (block.sending != 0 && slots_[block.sending % slots].sending == block.sending)
    return block.sending % slots;
  const std::span contents = parcel.contents();
  if (std::ssize(contents) > memory_.slot_bytes) throw std::logic_error("A parcel is larger than its slot.");
  const int number = ++sendings_ % slots;
  Slot& slot = slots_[number];
  slot.sending = 0;
  follow(session, copies_, slot.consumed);
  if (!contents.empty()) {
    session.check(session->send(memory_.working + number * memory_.slot_bytes, contents.data(),
                                contents.size(), copies_),
                  "take a batch's data");
  }
  record(session, block.arrived, copies_);
  block.sending = slot.sending = sendings_;
  return number;
}

void Launcher::send(const Parcel& parcel, PinnedBlock& block) { slot_of(Session(gpu_), parcel, block); }

void Launcher::launch(const Parcel& parcel, PinnedBlock& block, std::span<const std::uint64_t> outputs,
                      Handle stream) {
  const Session session(gpu_);
  const int slot = slot_of(session, parcel, block);
  follow(session, stream, block.arrived);
  // The last batch shares the scratch memory and may have filled pieces, and its stream may be another.
  follow(session, stream, slots_[last_launched_].consumed);
  int result = 0;
  for (const Parcel::Sealed& list : parcel.sealed()) {
    if (list.items == 0 || result != 0 || (list.output < outputs.size() && outputs[list.output] == 0))
      continue;
    Launch launch{memory_.working + slot * memory_.slot_bytes,
                  memory_.working + slots * memory_.slot_bytes,
                  memory_.resident,
                  list.output < outputs.size() ? outputs[list.output] : 0,
                  list.entries,
                  list.count,
                  lane_bits_for(list)};
    void* arguments[] = {&launch};
    const auto blocks =
        static_cast<unsigned>(((std::uint64_t{list.count} << launch.lane_bits) - 1) / block_threads + 1);
    result = session->launch((*functions_)[static_cast<int>(kernel_of(list.stage))], blocks, 1, 1,
                             block_threads, 1, 1, 0, stream, arguments, nullptr);
  }
  record(session, slots_[slot].consumed, stream);
  last_launched_ = slot;
  session.check(result, "launch a kernel");
}

void Launcher::wait() const {
  const Session session(gpu_);
  record(session, marker_, copies_);
  for (const Handle event : {marker_, slots_[0].consumed, slots_[1].consumed})
    session.check(session->synchronize_event(event), "finish a batch");
}

void Launcher::fetch(std::uint64_t from, std::span<std::byte> to) const {
  const Session session(gpu_);
  session.check(session->fetch(to.data(), from, to.size()), "give a batch back");
}

}  // namespace fastshard::cuda

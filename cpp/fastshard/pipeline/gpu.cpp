#include "fastshard/pipeline/gpu.hpp"

#include "fastshard/assembly/gpu_plan.hpp"
#include "fastshard/cuda/launcher.hpp"
#include "fastshard/pipeline/gpu_proof.hpp"

namespace fastshard {
namespace {

const GpuPlan& plan_of(const Pipeline& pipeline) {
  if (!pipeline.gpu) refuse("This loader has no GpuOptions.");
  return *pipeline.gpu;
}

Route stackable(const Pipeline& pipeline, Route route) {
  if (route.plan && !pipeline.obstacle_to_stacking.empty()) refuse(pipeline.obstacle_to_stacking);
  return route;
}

}  // namespace

// A thread that has stalled may return its block after the Gpu has gone.
struct Gpu::Blocks {
  std::mutex mutex;
  std::deque<std::unique_ptr<cuda::PinnedBlock>> idle;  // The oldest first.
  std::int64_t count = 0;
};

struct Gpu::PinnedParcel : cuda::Parcel {
  PinnedParcel(std::shared_ptr<Blocks> own_pool, std::unique_ptr<cuda::PinnedBlock> own_block, Room room,
               std::int64_t own_rows)
      : Parcel(static_cast<std::byte*>(own_block->memory), room),
        pool(std::move(own_pool)),
        block(std::move(own_block)),
        rows(own_rows) {
    block->sending = 0;
  }
  PinnedParcel(const PinnedParcel&) = delete;
  PinnedParcel& operator=(const PinnedParcel&) = delete;
  ~PinnedParcel() {
    const std::lock_guard lock(pool->mutex);
    pool->idle.push_back(std::move(block));
  }

  std::shared_ptr<Blocks> pool;
  std::unique_ptr<cuda::PinnedBlock> block;
  std::int64_t rows;
  bool is_sealed = false;
};

Gpu::Gpu(const Loader& loader, Allocate allocate)
    : pipeline_(loader.pipeline_),
      plan_(plan_of(*pipeline_)),
      allocate_(std::move(allocate)),
      blocks_(std::make_shared<Blocks>()),
      launcher_(std::make_unique<cuda::Launcher>(plan_.gpu())) {}

Gpu::~Gpu() { close(); }

void Gpu::close() {
  if (depth_ != fork_depth()) return leak(std::tuple(std::move(resident_), std::move(working_)));
  const std::scoped_lock lock(mutex_, blocks_->mutex);
  if (!launcher_) return;
  launcher_ = nullptr;
  resident_ = working_ = nullptr;
  working_rows_ = -1;
  blocks_->idle.clear();
  plan_.forget();
  plan_.pinned_bytes = 0;
}

std::shared_ptr<cuda::Parcel> Gpu::parcel_for(std::int64_t rows) {
  const cuda::Parcel::Room room = plan_.room_for(rows);
  std::unique_ptr<cuda::PinnedBlock> block;
  std::unique_lock lock(blocks_->mutex);
  const std::int64_t planned =
      std::min(pipeline_->memory.queue + GpuPlan::spare_parcels, pipeline_->memory.limit / room.bytes);
  // The latest block's copy may wait for the model, so that is taken only if there may be no other.
  if (std::ssize(blocks_->idle) > (blocks_->count < planned ? 1 : 0)) {
    block = std::move(blocks_->idle.front());
    blocks_->idle.pop_front();
  } else {
    ++blocks_->count;
  }
  lock.unlock();
  if (block && block->bytes < room.bytes) plan_.pinned_bytes -= std::exchange(block, nullptr)->bytes;
  if (block) {
    block->wait_until_sent();
  } else {
    block = std::make_unique<cuda::PinnedBlock>(plan_.gpu(), room.bytes);
    plan_.pinned_bytes += room.bytes;
  }
  return std::make_shared<PinnedParcel>(blocks_, std::move(block), room, rows);
}

void Gpu::make_room(std::int64_t rows, CudaStream stream) {
  if (rows <= working_rows_) return;
  const std::int64_t bytes = plan_.working_bytes(rows);
  launcher_->wait();
  working_ = nullptr;
  working_rows_ = -1;
  if (!resident_ && plan_.arena_bytes() > 0) resident_ = allocate_(plan_.arena_bytes());
  working_ = allocate_(bytes);
  launcher_->use({std::bit_cast<std::uint64_t>(resident_.get()), std::bit_cast<std::uint64_t>(working_.get()),
                  plan_.room_for(rows).bytes},
                 stream);
  working_rows_ = rows;
}

std::vector<std::size_t> Gpu::unproven_in(cuda::Parcel& parcel) const {
  std::vector<std::size_t> proofs;
  for (const cuda::Parcel::Part& part : parcel.parts())
    std::ranges::copy_if(part.unproven, std::back_inserter(proofs),
                         [&](std::size_t each) { return !plan_.proven[each]; });
  return proofs;
}

void Gpu::send_ahead(const Batch& batch) {
  auto& parcel = static_cast<PinnedParcel&>(*batch.parcel);
  const std::lock_guard lock(mutex_);
  if (parcel.rows > working_rows_ || parcel.is_full() || !unproven_in(parcel).empty()) return;
  parcel.seal();
  parcel.is_sealed = !parcel.is_full();
  if (parcel.is_sealed) launcher_->send(parcel, *parcel.block);
}

void Gpu::make(Batch& batch, std::span<const std::uint64_t> outputs, CudaStream stream) {
  const std::shared_ptr<cuda::Parcel> owned = std::move(batch.parcel);
  if (!owned || outputs.size() != owned->targets.size() ||
      std::ranges::any_of(outputs, [](std::uint64_t address) { return address % 8 != 0; }))
    refuse("A batch is made once, and needs an address for each field, aligned to 8 bytes.");
  auto& parcel = static_cast<PinnedParcel&>(*owned);
  const std::lock_guard lock(mutex_);
  if (!launcher_) throw std::runtime_error("The loader was closed. Iterate over it again.");
  launcher_->refuse_capture(stream);
  make_room(parcel.rows, stream);
  const bool proves = !has_proven_any_ || !unproven_in(parcel).empty();
  if (!parcel.is_sealed) {
    // The proof must read what the parcel has, and the user may have edited an array since.
    if (proves && plan_.reads_host_arrays()) assemble_again(*pipeline_, batch, parcel, false);
    if (!parcel.is_full()) parcel.seal();
    if (parcel.is_full()) {
      assemble_again(*pipeline_, batch, parcel, true);
      parcel.seal();
      ++plan_.host_batches;
    }
    if (parcel.is_full()) throw std::logic_error("A batch is larger than its parcel.");
  }
  launcher_->launch(parcel, *parcel.block, outputs, stream);
  plan_.sent_bytes += std::ssize(parcel.contents());
  if (proves) {
    prove(*pipeline_, batch, parcel, outputs, *launcher_);
    for (const std::size_t proof : unproven_in(parcel)) plan_.proven[proof] = true;
    has_proven_any_ = true;
  }
  for (cuda::Parcel::Part& part : parcel.parts()) {
    for (cuda::Residency::Claim& claim : part.claims) claim.end(true);
  }
}

GpuStream::GpuStream(std::shared_ptr<Gpu> gpu, const Route& route)
    : gpu_(std::move(gpu)),
      stream_(gpu_->pipeline_, stackable(*gpu_->pipeline_, route), true),
      is_fed_(!route.plan) {
  supply();
}

void GpuStream::supply() {
  const Pipeline& pipeline = *gpu_->pipeline_;
  const std::int64_t planned = batch_rows(pipeline.assembler, pipeline.options);
  const std::lock_guard lock(mutex_);
  while (!closed_ && supplied_ < std::max<std::int64_t>(pipeline.memory.queue, 1) &&
         !(is_fed_ && fed_rows_.empty())) {
    const std::int64_t rows = is_fed_ ? std::max(fed_rows_.front(), planned) : planned;
    const std::int64_t bytes = rows > planned ? gpu_->plan_.room_for(rows).bytes : 0;
    if (supplied_ > 0 && (supplied_ + 1 + pipeline.memory.held) * bytes > pipeline.memory.limit) return;
    stream_.supply_targets({.parcel = gpu_->parcel_for(rows)});
    if (is_fed_) fed_rows_.pop_front();
    ++supplied_;
  }
}

void GpuStream::feed(std::vector<std::int64_t> indices, std::int64_t epoch, std::int64_t step,
                     std::int64_t position) {
  const std::int64_t rows = std::ssize(indices);
  gpu_->plan_.working_bytes(rows);
  stream_.feed(std::move(indices), epoch, step, position);
  {
    const std::lock_guard lock(mutex_);
    fed_rows_.push_back(rows);
  }
  supply();
}

std::optional<Batch> GpuStream::taken(std::optional<Batch> batch) {
  const std::lock_guard lock(mutex_);
  supplied_ -= batch ? 1 : 0;
  return batch;
}

std::optional<Batch> GpuStream::next(const Poll& poll) {
  stream_.failed();  // It throws after a fork, which may have left the lock taken.
  {
    const std::lock_guard lock(mutex_);
    if (ahead_) return std::exchange(ahead_, std::nullopt);
  }
  supply();
  return taken(stream_.next(poll));
}

void GpuStream::make(Batch& batch, std::span<const std::uint64_t> outputs, CudaStream stream) {
  gpu_->make(batch, outputs, stream);
  if (const std::lock_guard lock(mutex_); ahead_) return;
  if (std::optional<Batch> following = taken(stream_.try_next())) {
    gpu_->send_ahead(*following);
    const std::lock_guard lock(mutex_);
    if (!closed_) ahead_ = std::move(following);
  }
  supply();
}

bool GpuStream::close() {
  if (depth_ != fork_depth()) {
    leak(std::move(ahead_));
    leak(std::move(gpu_));
    return stream_.close();
  }
  const bool finished = stream_.close();
  const std::lock_guard lock(mutex_);
  closed_ = true;
  ahead_.reset();
  return finished;
}

}  // namespace fastshard

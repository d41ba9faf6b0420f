#include "fastshard/pipeline/loader.hpp"

namespace fastshard {

Loader::Loader(View view, const LoaderOptions& options, std::shared_ptr<Meter> meter)
    : workshop_(std::make_shared<Workshop>(std::move(view), options, std::move(meter))) {
  const auto& datasets = workshop_->assembler.view().datasets();
  const auto is_deflated = [](const auto& dataset) {
    return std::ranges::any_of(dataset->inputs(), &Array::deflated);
  };
  const std::int64_t sharing = std::ranges::count_if(datasets, is_deflated);
  for (const auto& dataset : datasets) {
    if (is_deflated(dataset))
      dataset->reader().set_inflated_bytes(workshop_->memory.inflated_bytes / sharing);
  }
}

Loader::~Loader() {
  if (depth_ != fork_depth()) leak(std::move(workshop_));
}

std::shared_ptr<const EpochPlan> Loader::plan(std::int64_t epoch, std::span<const Progress> history) const {
  const LoaderOptions& options = workshop_->options;
  const Order order{workshop_->assembler.view().size(), options.seed, options.shuffle, options.block_size};
  return std::make_shared<EpochPlan>(
      order, epoch, Batching{options.world_size, options.batch_size, options.tail}, options.rank, history);
}

std::unique_ptr<Stream> Loader::start(const Route& route, bool supplied_buffers) const {
  if (depth_ != fork_depth())
    throw std::runtime_error("This loader was made before a fork. Make a new one in this process.");
  return std::make_unique<Stream>(workshop_, route, supplied_buffers);
}

std::map<std::string, double> Loader::counters() const {
  const Workshop& workshop = *workshop_;
  std::map<std::string, double> counters = workshop.meter->counters();
  const auto add = [&](const char* name, std::int64_t value) {
    counters[name] += static_cast<double>(value);
  };
  for (const auto& dataset : workshop.assembler.view().datasets()) {
    add("files", std::ssize(dataset->used_files()));
    add("staged_files", dataset->reader().stage_progress().staged_files);
  }
  add("threads", workshop.options.threads);
  add("queue_capacity", workshop.memory.queue);
  add("memory_bytes", workshop.allocated_bytes());
  add("peak_memory_bytes", workshop.peak_bytes);
  add("memory_limit_bytes", workshop.memory.limit);
  return counters;
}

void Loader::close() {
  if (depth_ != fork_depth()) return;
  for (BufferPool& pool : workshop_->batch_pools) pool.close();
  workshop_->read_pool.close();
  for (const auto& dataset : workshop_->assembler.view().datasets()) dataset->reader().close_files();
}

}  // namespace fastshard

#include "fastshard/pipeline/memory_plan.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;
// Enough work to pay for waking the threads and verifying the files.
constexpr std::int64_t group_bytes = 2 * mebibyte;
constexpr std::int64_t read_window_bytes = 64 * mebibyte;
// Per sample and input of a stretch: its index, its address and its place in the list of reads.
constexpr std::int64_t bookkeeping_bytes = 112;

struct Compression {
  std::int64_t total = 0;
  std::int64_t working_set = 0;  // What one batch needs at once, if members are inflated once per pass.
  std::string example;
};

Compression survey_compression(const Assembler& assembler, const LoaderOptions& options) {
  Compression found;
  for (const auto& dataset : assembler.view().datasets()) {
    for (const Array* array : dataset->inputs()) {
      std::int64_t total = 0;
      std::int64_t largest = 0;
      for (const Segment& segment : array->segments) {
        if (!segment.deflated) continue;
        total += segment.deflated->inflated_size;
        largest = std::max(largest, segment.deflated->inflated_size);
        found.example = dataset->shards().files()[segment.file].path;
      }
      const std::int64_t rows_each = array->rows.total() / array->rows.size();
      const std::int64_t members = std::min(options.batch_size / rows_each + 2, array->rows.size());
      found.total += total;
      found.working_set += options.shuffle && rows_each > 1 ? total : std::min(total, largest * members);
    }
  }
  return found;
}

}  // namespace

MemoryPlan::MemoryPlan(const Assembler& assembler, const LoaderOptions& options, std::int64_t order_bytes)
    : held(2 + options.extra_batches),
      blocks(options.block_size > 0),
      fixed_bytes(order_bytes + std::max(options.threads, 1) * assembler.scratch_bytes()),
      limit(options.memory) {
  const std::int64_t samples =
      std::max<std::int64_t>(1, (assembler.view().size() + options.world_size - 1) / options.world_size);
  const std::int64_t batch =
      options.tail == Tail::pad ? options.batch_size : std::min(options.batch_size, samples);
  batch_bytes = checked_product(batch, assembler.output_bytes());
  for (const auto& dataset : assembler.view().datasets()) {
    const ReadOptions& read = dataset->options().read;
    buffered =
        buffered || read.io == Io::pread || (!read.stage.folder.empty() && read.staged_io == Io::pread);
  }
  const std::int64_t stored =
      assembler.stored_bytes() + bookkeeping_bytes * std::max<std::int64_t>(assembler.max_inputs(), 1);
  const auto set_stretch = [&](std::int64_t batches) {
    stretch_samples = std::min(blocks ? options.block_size : batches * batch, std::max(samples, batch));
    stretch_bytes = checked_product(stretch_samples, buffered ? stored : stored - assembler.stored_bytes());
  };

  const bool background = options.threads > 0;
  const Compression compression = survey_compression(assembler, options);
  queue = background ? 1 : 0;
  set_stretch(1);
  if (total() > limit) {
    refuse("This loader needs ", describe(), ". Raise memory, or lower batch_size",
           blocks && buffered ? " or block_size." : ".");
  }
  inflated_bytes = compression.working_set;
  if (total() > limit) {
    refuse("Compressed files such as ", compression.example,
           " must be inflated in memory, and this loader would need ", describe(),
           ". Raise memory, or convert them once: fastshard reshard SOURCE OUTPUT");
  }

  // From that least, grow whatever fits, the most useful first.
  const auto grow = [&](std::int64_t& count, std::int64_t wanted, std::int64_t bytes_each) {
    count += std::clamp<std::int64_t>(wanted - count, 0, (limit - total()) / bytes_each);
  };
  if (background) {
    grow(stretches, 2, stretch_bytes);
    const std::int64_t together =
        compression.total > 0
            ? 1
            : std::clamp<std::int64_t>(group_bytes / std::max(batch_bytes, batch * stored), 1, 32);
    const std::int64_t usual = batch_bytes > 64 * mebibyte ? 2 : 4;
    grow(queue, std::max(options.prefetch > 0 ? options.prefetch : usual, together > 1 ? 3 * together : 1),
         batch_bytes);
    group = std::clamp<std::int64_t>(queue / 3, 1, together);
  }
  if (!blocks) {
    std::int64_t groups = 1;
    const std::int64_t wanted = (buffered ? 4 : 16) * mebibyte / (group * batch * stored);
    groups = std::clamp<std::int64_t>((limit - total()) / (2 * stretches * stretch_bytes * group), 1,
                                      std::max<std::int64_t>(wanted, 1));
    set_stretch(groups * group);
    if (total() > limit) set_stretch(1);
  }
  if (background)
    grow(stretches, std::clamp<std::int64_t>(read_window_bytes / (stretch_samples * stored), 2, 16),
         stretch_bytes);
  grow(inflated_bytes, compression.total, 1);
}

std::string MemoryPlan::describe() const {
  std::string text =
      concat(format_bytes(total()), " = ", batch_buffers(), " batches x ", format_bytes(batch_bytes), " + ",
             stretches, buffered ? (blocks ? " blocks x " : " read buffers x ") : " read lists x ",
             format_bytes(stretch_bytes), " + ", format_bytes(fixed_bytes), " working space");
  if (inflated_bytes > 0) text += concat(" + ", format_bytes(inflated_bytes), " inflated");
  return concat(text, " (memory allows ", format_bytes(limit), ')');
}

}  // namespace fastshard

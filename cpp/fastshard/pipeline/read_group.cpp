#include "fastshard/pipeline/read_group.hpp"

#include "fastshard/assembly/gpu_plan.hpp"
#include "fastshard/base/out_of_memory.hpp"

namespace fastshard {
namespace {

// A sampler's batch may be larger than planned.
std::int64_t buffer_bytes(const Pipeline& pipeline, const Span& span) {
  const std::int64_t most = span.count * pipeline.assembler.costs().sample_bytes;
  return span.given ? most : std::min(most, pipeline.memory.read_buffer_bytes);
}

bool is_on_gpu(const Pipeline& pipeline, const Pick& pick, std::size_t input, const Box& box) {
  return pipeline.gpu && pipeline.gpu->holds(pick.dataset, input, box);
}

}  // namespace

ReadGroup::ReadGroup(Pipeline& pipeline, Span covered)
    : span(std::move(covered)),
      pipeline_(pipeline),
      fetch_(
          buffer_bytes(pipeline, span),
          [this] {
            const std::int64_t bytes = buffer_bytes(pipeline_, span) + pipeline_.memory.direct.spare_bytes;
            buffer_ = allocating(
                bytes, [&] { return concat("reading ", span.count, " samples ahead"); },
                "Lower the loader's memory, block_size or batch_size",
                [&] { return pipeline_.read_pool.acquire(bytes); });
            return buffer_.get();
          },
          pipeline.memory.direct) {}

bool ReadGroup::looks_cached() const {
  constexpr std::size_t probes = 4;
  constexpr std::size_t most_inputs = 16;  // Of one probe. Beyond that, each takes them at random.
  const PictureRows::Guessing guessing;
  bool cached = true;
  for (std::size_t probe = 0; probe < probes && cached; ++probe) {
    const std::uint64_t bits = derive_key(span.offset, probe);
    std::int64_t index = 0;
    const Picks picks = pipeline_.picks(span, static_cast<std::int64_t>(bits % span.count), {&index, 1});
    pipeline_.assembler.with_draw(
        picks, 0, [&](const PreparedDataset& prepared, const Pick& pick, const Draw& draw) {
          if (prepared.dataset.reader().io() == Io::pread && !pipeline_.memory.reads_cached_rows_late) return;
          const std::size_t inputs = prepared.stores.size();
          const std::size_t stride = std::max(std::min(inputs, probes), inputs / most_inputs);
          const std::size_t turn = stride > probes ? bits >> 32 : probe;
          prepared.regions.for_each_box(draw, [&](std::size_t input, const Box& box, bool) {
            if (cached && input % stride == turn % stride && !is_on_gpu(pipeline_, pick, input, box))
              cached = prepared.stores[input]->looks_cached(box, mix(bits));
          });
        });
  }
  return cached;
}

void ReadGroup::plan(bool cold, std::int64_t readers) {
  const Assembler& assembler = pipeline_.assembler;
  if (!cold && (pipeline_.memory.reads_cached_rows_late || !assembler.reads_ahead_when_warm())) return;
  const auto reads_ahead = [&](const auto& store) { return store->reads_ahead(cold); };
  if (std::ranges::none_of(assembler.prepared_datasets(), [&](const auto& prepared) {
        return std::ranges::any_of(prepared->stores, reads_ahead);
      }))
    return;

  std::map<const PreparedDataset*, std::vector<std::vector<Need>>> needs;  // For each input.
  const PictureRows::Guessing guessing;
  std::vector<std::int64_t> indices(span.count);
  const Picks picks = pipeline_.picks(span, 0, indices);
  views_.resize(picks.size() * assembler.max_inputs());
  starts_ = picks.starts;
  for (std::int64_t sample = 0; sample < picks.size(); ++sample) {
    assembler.with_draw(picks, sample,
                        [&](const PreparedDataset& prepared, const Pick& pick, const Draw& draw) {
                          std::vector<std::vector<Need>>& lists = needs[&prepared];
                          lists.resize(prepared.stores.size());
                          prepared.regions.for_each_box(draw, [&](std::size_t input, const Box& box, bool) {
                            if (is_on_gpu(pipeline_, pick, input, box)) return;
                            lists[input].reserve(picks.size() / assembler.prepared_datasets().size());
                            lists[input].push_back({box, &views_[sample * assembler.max_inputs() + input]});
                          });
                        });
  }
  for (auto& [prepared, lists] : needs) {
    for (std::size_t input = 0; input < lists.size(); ++input) {
      if (reads_ahead(prepared->stores[input])) prepared->stores[input]->plan(lists[input], fetch_);
      for (const Need& need : lists[input])
        ready_bytes_ += need.view->data != nullptr ? need.box.most_bytes() : 0;
    }
  }
  if (ready_bytes_ == 0 && std::ranges::none_of(views_, &BoxView::runs)) views_ = std::vector<BoxView>();
  jobs_ = fetch_.make_jobs(readers);
}

}  // namespace fastshard

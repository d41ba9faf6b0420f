#include "fastshard/assembly/gpu_part.hpp"

#include "fastshard/cuda/filling.hpp"

namespace fastshard {
namespace {

using cuda::Spot;

Spot whole_tensor(const Segment& segment, DType type) {
  std::int64_t bytes = size_of(type);
  for (std::size_t axis = 0; axis < segment.shape.size(); ++axis)
    bytes += (segment.shape[axis] - 1) * segment.strides[axis];
  return {cuda::address_in(cuda::Space::absolute, std::bit_cast<std::uint64_t>(segment.memory.get())),
          segment.offset + bytes};
}

cuda::Bits bits_in(const Element& element) { return std::bit_cast<std::array<cuda::Bits, 2>>(element)[0]; }

}  // namespace

void GpuPart::begin(const Pick& pick, const Regions& regions) {
  if (std::exchange(dataset_, &plan_.of(pick.dataset)) != &plan_.of(pick.dataset)) {
    for (const Input& input : regions.inputs()) most_axes_ = std::max(most_axes_, input.region.axes.size());
    found_.resize(regions.inputs().size());
    sources_.resize(found_.size());
    strides_.resize(found_.size() * most_axes_);
  }
  std::ranges::fill(found_, Found{});
}

std::byte* GpuPart::allocate_dense(std::size_t output, std::int64_t bytes) {
  dense_[output] = draft_.allocate_scratch(bytes);
  return std::bit_cast<std::byte*>(dense_[output].at);
}

Spot GpuPart::spot_of(std::size_t output, const std::byte* target) const {
  const auto address = std::bit_cast<cuda::Address>(target);
  const Spot whole = address >= draft_.output().at ? draft_.output() : dense_[output];
  return whole + static_cast<std::int64_t>(address - whole.at);
}

bool GpuPart::holds(std::size_t input, Operand& operand) {
  const GpuPlan::OfInput& own = dataset_->inputs[input];
  const Box& box = operand.box;
  auto& [origin, piece] = found_[input];
  if (own.residency) piece = own.residency->piece_of(box);
  if (own.for_gpu && box.segment->gpu == plan_.gpu() &&
      (box.region->runs == nullptr || box.span(0).end() <= box.segment->shape[0])) {
    origin = GpuPlan::Origin::tensor;
    sources_[input] = {whole_tensor(*box.segment, box.region->array->dtype) + box.offset(),
                       {nullptr, box.segment->strides.data()}};
  } else if (const auto address = piece ? own.residency->address_if_filled(*piece) : std::nullopt;
             piece && address) {
    own.residency->require_unchanged(*piece);
    std::int64_t* const strides = strides_of(input);
    const Spot whole(*address, own.residency->lay_out(*piece, strides));
    origin = GpuPlan::Origin::resident;
    sources_[input] = {whole + own.residency->offset_of(box, *piece, strides), {nullptr, strides}};
  }
  if (!origin || own.for_host) return false;
  operand.view = {std::bit_cast<const std::byte*>(sources_[input].first.at)};
  return true;
}

GpuPlan::Origin GpuPart::provide(const PreparedDataset& prepared, std::size_t input, const Operand& operand,
                                 Loan& loan) {
  auto& [origin, piece] = found_[input];
  if (origin) return *origin;
  origin = GpuPlan::Origin::streamed;
  sources_[input] = stager_.stage(draft_, operand.box, operand.view, strides_of(input));
  cuda::Residency* const residency = dataset_->inputs[input].residency.get();
  if (piece && !residency->is_refused(*piece))
    fill_piece(draft_, *residency, *piece, operand.box, sources_[input], *prepared.stores[input], loan);
  return GpuPlan::Origin::streamed;
}

void GpuPart::take(const PreparedDataset& prepared, std::span<Job> jobs, const Operand* operands,
                   Loan& loan) {
  for (Job& job : jobs) {
    if (job.program == nullptr || !makes(job.program->recipe.output)) continue;
    const Recipe& recipe = job.program->recipe;
    const std::size_t number = &recipe - prepared.regions.recipes().data();
    const auto provide_input = [&](std::size_t input) {
      const auto origin = static_cast<std::size_t>(provide(prepared, input, operands[input], loan));
      const std::size_t proof =
          dataset_->first_proofs[number] + 2 * origin + (job.operand->overhangs ? 1 : 0);
      std::vector<std::size_t>& unproven = draft_.part().unproven;
      if (!plan_.proven[proof] && std::ranges::count(unproven, proof) == 0) unproven.push_back(proof);
    };
    if (recipe.members.empty()) provide_input(recipe.input);
    for (const Recipe::Member& member : recipe.members) provide_input(member.input);
    draft_.choose_output(recipe.output);
    writer_.write(*dataset_->programs[number], job, sources_.data(), spot_of(recipe.output, job.target));
    job.program = nullptr;
  }
}

void GpuPart::fill_with(cuda::Stage stage, const Element& element, int size, std::int64_t times,
                        std::int64_t pitch, std::int64_t bytes, const Spot& target) {
  moves_.begin(size, size).blank(bits_in(element)).side({times, pitch}, 0).side({bytes / size}, 0, 0, {});
  moves_.write(draft_).add(draft_, stage, {}, target);
}

void GpuPart::settle(const BatchLayout& layout, std::int64_t sample, std::size_t output, std::byte* dense) {
  layout.describe_settling(sample, output, settling_);
  const BatchLayout::Settling& own = settling_;
  draft_.choose_output(output);
  const Spot made = spot_of(output, dense);
  const Spot slot = draft_.output() + own.offset;
  if (own.first.bytes > 0)
    fill_with(cuda::Stage::replace_first, own.first.element, own.size, own.first.times, own.first.pitch,
              own.first.bytes, made);
  if (own.in_place) {
    const auto& [room, shown, from, to] = own.sides[0];
    if (room > shown.extent)
      fill_with(cuda::Stage::settle, own.blank, own.size, 1, 0, (room - shown.extent) * to,
                slot + (shown.start > 0 || shown.extent == 0 ? 0 : shown.extent * to));
    return;
  }
  moves_.begin(own.size, own.size).blank(bits_in(own.blank));
  for (const auto& [room, shown, from, to] : own.sides) moves_.side({room, to}, from, 0, shown);
  moves_.side({own.sides.back().to / own.size}, own.size);
  moves_.write(draft_).add(draft_, cuda::Stage::settle, made, slot);
}

BytesRead assemble_for_gpu(const Assembler& assembler, const GpuPlan& plan, Assembly assembly,
                           cuda::Parcel& parcel, std::int64_t lot, Lease& lease) {
  if (parcel.is_full()) return {};
  GpuPart part(plan, parcel, lot, assembler.kernels());
  assembly.gpu = &part;
  try {
    const BytesRead bytes = assembler.assemble(assembly, lease);
    part.finish();
    return bytes;
  } catch (const cuda::ParcelIsFull&) {
    parcel.give_up();
    return {};
  }
}

}  // namespace fastshard

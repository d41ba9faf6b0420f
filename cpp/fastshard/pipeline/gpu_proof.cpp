#include "fastshard/pipeline/gpu_proof.hpp"

#include "fastshard/assembly/gpu_part.hpp"
#include "fastshard/cuda/kernels/numbers.hpp"
#include "fastshard/files/fault_guard.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t compared_bytes = 1 << 20;

// Calls make(assembly, lease) for all of a batch.
template <class Make>
void assemble_whole(const Pipeline& pipeline, const Batch& batch, std::span<std::byte* const> targets,
                    const Make& make) {
  std::vector<std::int64_t> indices(batch.span.count);
  Assembly assembly{.picks = {}, .count = batch.span.count, .batch = targets, .layout = batch.layout.get()};
  if (batch.layout) {
    assembly.count = batch.layout->picks().size();
    batch.layout->write_totals(targets);
  } else if (!indices.empty()) {
    assembly.picks = pipeline.picks(batch.span, 0, indices);
  }
  arm_fault_guard();
  Lease none;
  repeat_until_settled([&] { make(assembly, none); });
}

void assemble_on_host(const Pipeline& pipeline, const Batch& batch, std::span<std::byte* const> targets) {
  assemble_whole(pipeline, batch, targets, [&](const Assembly& assembly, Lease& lease) {
    pipeline.assembler.assemble(assembly, lease);
  });
}

void require_same(const std::byte* found, const std::byte* expected, Interval bytes, DType type,
                  const std::string& place) {
  if (std::memcmp(found, expected, bytes.extent) == 0) return;
  const cuda::Type own = cuda::type_of(real_part(type));
  for (std::int64_t at = 0; at < bytes.extent; at += own.size) {
    cuda::Bits theirs = 0;
    cuda::Bits ours = 0;
    std::memcpy(&theirs, found + at, own.size);
    std::memcpy(&ours, expected + at, own.size);
    const auto gpu = cuda::real_in<double>(theirs, own);
    const auto host = cuda::real_in<double>(ours, own);
    if (theirs == ours || (cuda::is_nan(gpu) && cuda::is_nan(host))) continue;
    throw std::runtime_error(concat("The GPU and the host made different batches: element ",
                                    (bytes.start + at) / size_of(type), " of ", place, " is ", gpu, " (bits ",
                                    theirs, ") there and ", host, " (bits ", ours,
                                    ") here. Unless its file is being written to, leave device_memory out, "
                                    "and please report this with the GPU's name and driver."));
  }
}

}  // namespace

void assemble_again(const Pipeline& pipeline, const Batch& batch, cuda::Parcel& parcel, bool on_host) {
  pipeline.gpu->start(parcel, batch.layout.get(), batch.size, on_host);
  if (on_host) return assemble_on_host(pipeline, batch, parcel.targets);
  assemble_whole(pipeline, batch, parcel.targets, [&](const Assembly& assembly, Lease& lease) {
    assemble_for_gpu(pipeline.assembler, *pipeline.gpu, assembly, parcel, 0, lease);
  });
}

void prove(const Pipeline& pipeline, const Batch& batch, const cuda::Parcel& parcel,
           std::span<const std::uint64_t> outputs, const cuda::Launcher& launcher) {
  launcher.wait();  // Also for what the stream has written to a tensor that is a source.
  std::vector<std::vector<std::byte>> made;
  std::vector<std::byte*> targets;
  made.reserve(outputs.size());
  targets.reserve(outputs.size());
  for (const std::int64_t bytes : parcel.output_bytes) targets.push_back(made.emplace_back(bytes + 1).data());
  assemble_on_host(pipeline, batch, targets);
  std::vector<std::byte> found(compared_bytes);
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    const std::byte* const expected =
        parcel.holds(parcel.targets[output]) ? parcel.targets[output] : targets[output];
    for (std::int64_t at = 0; outputs[output] != 0 && at < parcel.output_bytes[output];
         at += compared_bytes) {
      const std::int64_t bytes = std::min(compared_bytes, parcel.output_bytes[output] - at);
      launcher.fetch(outputs[output] + at, std::span(found).first(bytes));
      require_same(found.data(), expected + at, {at, bytes}, pipeline.assembler.types()[output].dtype,
                   concat("field ", output, " in step ", batch.step, " of epoch ", batch.epoch));
    }
  }
}

}  // namespace fastshard

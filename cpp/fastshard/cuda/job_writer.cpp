#include "fastshard/cuda/job_writer.hpp"

#include "fastshard/cuda/in_place_tasks.hpp"
#include "fastshard/store/box_copy.hpp"

namespace fastshard::cuda {
namespace {

// The entries of a map without indices that show the scene, under constant padding.
Interval shown_by(const AxisMap& map, std::int64_t scene) {
  const std::int64_t origin = map.picture.start + map.crop;
  const std::int64_t first = std::max<std::int64_t>(std::max<std::int64_t>(map.picture.start, 0) - origin, 0);
  const std::int64_t end = std::min(std::min(map.picture.end(), scene) - origin, map.extent);
  return {map.flipped ? map.extent - end : first, end - first};
}

}  // namespace

JobWriter::Needs JobWriter::needs_of(const Recipe& recipe, std::int64_t elements, const Region& box) {
  constexpr std::int64_t entry = sizeof(Entry);
  const std::int64_t move = 2 * entry + sizeof(Move) + recipe.axes.size() * sizeof(Walk);
  std::int64_t listed = 0;
  std::int64_t planes = 1;
  std::int64_t indices = 3;
  for (const Axis& axis : recipe.axes) {
    const bool folds = recipe.may_overhang && recipe.pad.mode != PadMode::constant && axis.moves();
    const bool lists = folds || !axis.indices.empty() || !recipe.region->axes[axis.stored].indices.empty() ||
                       (axis.name == 'C' && !recipe.vectors.empty());
    if (lists && axis.grid < 0) listed += 8 * std::min(axis.extent, elements);
    axis.grid < 0 ? planes *= axis.extent : indices += axis.extent;
  }
  Needs needs{(move + listed) * (recipe.pad.blank ? 2 : 1), Parcel::alignment};
  if (!recipe.members.empty())
    needs = {needs.bytes + std::ssize(recipe.members) * move + listed, box.bytes + 2 * Parcel::alignment};
  const std::int64_t resampling = 3 * entry + sizeof(Resampling);
  if (recipe.resampling) {
    needs.bytes += resampling + planes * sizeof(Resampling::Plane) + recipe.resampling->nodata.size() * 8;
    needs.scratch_bytes += 32 * indices;
    for (const Axis& axis : recipe.axes)  // Each stored pixel is a tap of two outputs.
      needs.scratch_bytes += axis.grid < 0 ? 0 : 16 * box.axes[axis.stored].count();
  }
  if (recipe.ends_after_moving()) return needs;
  const std::int64_t made = elements * size_of(recipe.made);
  needs = {needs.bytes + move + listed + 4 * entry,
           needs.scratch_bytes + made + made / 8 + 4 * Parcel::alignment};
  if (recipe.color) needs.bytes += sizeof(Coloring) + 3 * entry * recipe.color->frames;
  if (!recipe.jitter) return needs;
  const Recipe::Jittering& shape = *recipe.jitter;
  const std::int64_t sides = shape.size[0] + shape.size[1] + shape.size[2];
  return {needs.bytes + 512 + move + resampling + 8 * sides +
              shape.channels * (22 * entry + shape.planes * std::int64_t{sizeof(Resampling::Plane)}),
          needs.scratch_bytes + (shape.filters ? made + 32 * sides : 0) + shape.channels * 1024};
}

void JobWriter::write(const Program& program, const Job& job, const Source* sources, const Spot& target) {
  const Recipe& recipe = program.recipe;
  lasting_ = follows_as_it_is(recipe);
  if (lasting_) return write_steps(program, job, sources, target);
  const Recipe sized = recipe.sized(*job.draw, job.operand->box);
  write_steps(Program(sized, kernels_), job, sources, target);
}

void JobWriter::write_steps(const Program& program, const Job& job, const Source* sources,
                            const Spot& target) {
  const Recipe& recipe = program.recipe;
  const Operand& operand = *job.operand;
  const Source source = recipe.members.empty() ? sources[recipe.input] : stack(program, operand, sources);
  const bool is_last = recipe.ends_after_moving();
  Spot made = is_last ? target : draft_.allocate_scratch(elements_of(recipe.axes) * size_of(recipe.made));
  Entry resampled{};
  if (recipe.resampling) {
    resampling_.describe(program, job, source);
    resampled = resampling_.add(draft_, draft_.place(program.resampled, lasting_), source.first, made);
  } else {
    const bool shares = lasting_ && !recipe.varying && !operand.overhangs;
    (shares ? shared_move(program, job, source.view) : write_move(program, job, source.view, false))
        .add(draft_, Stage::move, source.first, made);
  }
  if (recipe.color) add_coloring(draft_, *recipe.color, *job.draw, made);
  if (recipe.jitter) made = add_jitter(draft_, *recipe.jitter, *job.draw, recipe.output, made);
  if (recipe.positions_after) add_counting(draft_, *recipe.positions_after, recipe.axes[0].extent, made);
  if (recipe.pad.blank && recipe.resampling) {
    resampled.to = made.at;
    draft_.add(Stage::blank_outside, resampled);
  } else if (recipe.pad.blank && operand.overhangs) {
    write_move(program, job, source.view, true).add(draft_, Stage::blank_overhang, {}, made);
  }
  if (!is_last) reorder(program, made, target);
}

Source JobWriter::stack(const Program& program, const Operand& operand, const Source* sources) {
  const Recipe& recipe = program.recipe;
  stack_strides_.resize(recipe.region->axes.size());
  fill_dense_strides(operand.box, stack_strides_.data());
  const Spot first = draft_.allocate_scratch(operand.box.bytes());
  Spot next = first;
  for (std::size_t number = 0; number < recipe.members.size(); ++number) {
    const Recipe::Member& member = recipe.members[number];
    const Box& box = operand.inputs[member.input].box;
    const Source& own = sources[member.input];
    moves_.begin(program.members[number], draft_.place(program.members[number], lasting_));
    for (int axis = 0, other = 0; axis < std::ssize(box.region->axes); ++axis) {
      const int in_stack =
          axis == member.channel_axis ? recipe.stack_axis : other + (other >= recipe.stack_axis ? 1 : 0);
      other += axis == member.channel_axis ? 0 : 1;
      moves_.side_of(box, own.view, axis, stack_strides_[in_stack]);
    }
    moves_.write(draft_).add(draft_, Stage::stack, own.first, next);
    next = next +
           (member.channel_axis < 0 ? 1 : box.count(member.channel_axis)) * stack_strides_[recipe.stack_axis];
  }
  return {first, {nullptr, stack_strides_.data(), recipe.region->indexed}};
}

WrittenMove JobWriter::shared_move(const Program& program, const Job& job, const BoxView& view) {
  const int orientation = program.recipe.orientation_in(*job.draw);
  const Program::Moving* const moving = &program.moving(orientation, false);
  const std::span strides(view.strides, program.recipe.region->axes.size());
  Shared& shared = shared_[(mix(std::bit_cast<std::uint64_t>(moving)) + orientation) % shared_.size()];
  if (shared.moving != moving || shared.orientation != orientation || shared.packed != view.packed ||
      !std::ranges::equal(shared.strides, strides))
    shared = {moving,
              orientation,
              view.packed,
              {strides.begin(), strides.end()},
              write_move(program, job, view, false)};
  return shared.written;
}

WrittenMove JobWriter::write_move(const Program& program, const Job& job, const BoxView& view,
                                  bool only_blanks) {
  const Recipe& recipe = program.recipe;
  const Operand& operand = *job.operand;
  const Program::Moving& moving = program.moving(recipe.orientation_in(*job.draw), operand.overhangs);
  if (only_blanks) {
    moves_.begin(size_of(recipe.stored), size_of(recipe.made)).blank(program.blank, 0, true);
  } else {
    moves_.begin(moving.ops, draft_.place(moving.ops, lasting_)).blank(program.pad, moving.ops_before_blank);
  }
  const PadMode mode = only_blanks ? PadMode::constant : recipe.pad.mode;
  for (const Axis& axis : moving.axes) {
    AxisMap map = AxisMap::oriented(moving.axes, axis, *job.draw, &operand.box);
    if (axis.varying) map.extent = AxisMap(axis, *job.draw, &operand.box).extent;
    const MoveBuilder::Side side{map.extent, MoveBuilder::dense, axis.name == 'C'};
    const std::int64_t scene = operand.box.whole(map.stored);
    const std::int64_t stride = view.strides[map.stored];
    const auto offset_of = [&](std::int64_t entry) {
      const std::int64_t index = map.at(entry, scene, mode);
      return index < 0 ? outside
                       : view.place(*recipe.region, map.stored, operand.within(map.stored, index)) * stride;
    };
    if (!map.indices.empty() || !recipe.region->axes[map.stored].indices.empty() ||
        (mode != PadMode::constant && map.overhangs(scene))) {
      moves_.listed_side(side, offset_of);
    } else {
      const Interval shown = shown_by(map, scene);
      moves_.side(side, map.flipped ? -stride : stride, shown.extent > 0 ? offset_of(shown.start) : 0, shown);
    }
  }
  return moves_.write(draft_);
}

void JobWriter::reorder(const Program& program, const Spot& made, const Spot& target) {
  const Recipe& recipe = program.recipe;
  moves_.begin(program.reordered, draft_.place(program.reordered, lasting_));
  if (recipe.reordering) {
    for (const StridedAxis& axis : recipe.reordering->axes) {
      axis.indices.empty()
          ? moves_.side({axis.extent}, axis.stride)
          : moves_.listed_side({axis.extent}, [&](std::int64_t entry) { return axis.offset(entry); });
    }
  } else {
    moves_.side({elements_of(recipe.axes)}, size_of(recipe.made));
  }
  moves_.write(draft_).add(draft_, Stage::reorder, made, target);
}

}  // namespace fastshard::cuda

#include "fastshard/patches/scene_array.hpp"

#include "fastshard/cpu/conversion.hpp"
#include "fastshard/files/fault_guard.hpp"
#include "fastshard/kernels/dispatch.hpp"
#include "fastshard/kernels/float_mode.hpp"
#include "fastshard/patches/scan_cache.hpp"
#include "fastshard/store/box_copy.hpp"

namespace fastshard {
namespace {

const Array& find_usable(const FieldArrays& arrays, const std::string& name, std::string_view argument) {
  const Array& array = arrays.find(name, argument);
  if (!array.problem.empty()) throw FormatError(array.problem);
  return array;
}

}  // namespace

SceneArray::SceneArray(const Scenes& scenes, const std::string& name, std::string_view argument)
    : scenes_(scenes),
      array_(find_usable(scenes.arrays(), name, argument)),
      steps_(std::max<std::int64_t>(scenes.steps_of(array_).window, 1)),
      axes_(scenes.layouts().of(array_)) {
  scenes.check(array_);
  if (scenes.slides())
    refuse(argument,
           " looks at all steps of a window, and with overhang some lie outside. Use one of the two.");
  if (is_complex(array_.dtype)) refuse(argument, " needs real numbers, not ", name_of(array_.dtype), '.');
  StoreContext context{std::make_shared<PerProcess<DecodedCache>>(), ScanCache(scenes, array_).bytes, true};
  context.rows_are_shared = true;
  store_ = open_store(scenes.files(), array_, context);
}

Shape SceneArray::row_shape(std::int64_t scene) const {
  const Shape& shape = scenes_.place(array_, scene).segment->shape;
  return {shape.begin() + 1, shape.end()};
}

void SceneArray::read(std::int64_t scene, const Shape& start, const Shape& extent, double* values,
                      std::int64_t step) const {
  const RowPlace place =
      step == 0 ? scenes_.place(array_, scene) : RowPlace::of(array_, scenes_.first_row(scene) + step);
  Box box{nullptr, place.segment, scenes_.arrays().is_static(array_) ? 0 : place.row, {}};
  std::vector<Region::Axis> axes{{{0, 1}, {}}};
  int moving = 0;
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    const bool cut = axes_.cut[axis] >= 0;
    axes.push_back({{cut ? 0 : start[axis], extent[axis]}, {}, cut ? moving : -1});
    if (cut) box.moved[moving++] = {start[axis], extent[axis]};
  }
  const Region region(array_, std::move(axes));
  box.region = &region;
  const auto dense = std::make_unique_for_overwrite<std::byte[]>(region.bytes);
  arm_fault_guard();
  repeat_until_settled([&] {
    Lease lease;
    Loan loan;
    loan.renew(&lease);
    const BoxView view = store_->view(box, loan);
    if (const void* fault =
            run_guarded([&] { BoxCopy(box, view).run(view.data, {0, element_count(extent)}, dense.get()); }))
      lease.report_fault(fault);
    lease.verify();
  });
  const DefaultFloatMode mode;
  Conversion(values_of(array_.dtype, DType::float64), select_kernels())
      .run(dense.get(), element_count(extent), reinterpret_cast<std::byte*>(values));
}

}  // namespace fastshard

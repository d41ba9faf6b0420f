"""The arrays of a sample lie on the same ground, or are refused."""

import h5py
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import fastshard as fs
from declaring import backwards, cube, everything, north_up, save, save_nifti, save_tiff, save_turned_tiff

pytestmark = pytest.mark.filterwarnings(
    "ignore::rasterio.errors.NotGeoreferencedWarning", "ignore::UserWarning"
)
VALUES = np.arange(2 * 12 * 18, dtype="f4").reshape(2, 12, 18)


def pair(image, mask, **options):
    return everything(fs.Dataset({"image": image, "mask": mask}, **options))


def on_map(kind, stem, values, **place):
    if kind == "tiff":
        return save_tiff(f"{stem}.tif", values[0], north_up(**place))
    return save(cube(values[:1], **place), stem, kind)


@pytest.mark.parametrize(
    "kinds", [("tiff", "tiff"), ("tiff", "netcdf4"), ("zarr3", "tiff"), ("netcdf3", "zarr2")]
)
def test_only_the_same_ground_is_accepted(kinds):
    image = on_map(kinds[0], "image", VALUES)
    for number, (step, place) in enumerate(
        [(1, {"left": 500_000.01}), (1, {"top": 4_000_004}), (3, {"pixel": 30})]
    ):
        mask = on_map(kinds[1], f"near{number}", VALUES[:, ::step, ::step], **place)
        assert_array_equal(pair(image, mask)["mask"].squeeze(), VALUES[0, ::step, ::step])
    for number, place in enumerate([{"left": 500_005}, {"top": 4_000_200}, {"pixel": 11}, {"pixel": 20}]):
        mask = on_map(kinds[1], f"far{number}", VALUES, **place)
        with pytest.raises(fs.FormatError, match=rf"image\S* .* and \S*far{number}.*grid.*as_stored='grid'"):
            pair(image, mask)
        assert_array_equal(pair(image, mask, as_stored="grid")["mask"].squeeze(), VALUES[0])
        assert len(fs.Dataset({"image": image, "mask": mask}, fs.Field("image"))) == 1


def test_another_crs_is_refused():
    image = save_tiff("image.tif", VALUES[0])
    mask = cube(VALUES[:1], grid_mapping="crs").assign_coords(
        crs=((), 0, {"crs_wkt": rasterio.CRS.from_epsg(32634).to_wkt()})
    )
    for other in (save_tiff("mask.tif", VALUES[0], crs="EPSG:32634"), save(mask, "mask")):
        with pytest.raises(fs.FormatError, match="EPSG:32633 and EPSG:32634"):
            pair(image, other)
    assert pair(image, save_tiff("bare.tif", VALUES[0], crs=None))["mask"].size == VALUES[0].size


def test_pixels_as_points_lie_where_gdal_says():
    with rasterio.open(save_tiff("mask.tif", VALUES), "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    assert_array_equal(pair(save_tiff("image.tif", VALUES), "mask.tif")["mask"][0], VALUES)


@pytest.mark.parametrize("kind", ["npy", "npz", "tiff", "h5", "names", "one name", "indices", "memory"])
def test_a_mask_without_georeferencing_turns_with_its_image(kind):
    images, masks = [], []
    for number, flips in enumerate([(), ("y",), ("x", "y")]):
        images.append(save_turned_tiff(f"image{number}.tif", VALUES, north_up(), flips))
        stored = tifffile.imread(images[-1])[None, ..., 0]
        path = f"mask{number}.{kind}"
        if kind == "tiff":
            tifffile.imwrite(path, stored[0])
        elif kind in ("h5", "one name"):
            with h5py.File(path := f"mask{number}.h5", "w") as file:
                file["mask"] = stored
                if kind == "one name":
                    file["mask"].dims[1].label = "y"
        elif kind in ("names", "indices"):
            places = {"y": np.arange(12) + 0.5, "x": np.arange(18) + 0.5} if kind == "indices" else {}
            path = save(xr.DataArray(stored, places, ("band", "y", "x"), "mask"), path)
        elif kind != "memory":
            (np.save if kind == "npy" else np.savez)(path, stored)
        masks.append(stored if kind == "memory" else path)
    found = pair(images, masks)
    assert_array_equal(found["image"], [VALUES] * 3)
    assert_array_equal(found["mask"].squeeze(), [VALUES[0]] * 3)


def test_a_mask_that_could_lie_either_way_is_refused():
    images = [save(cube(VALUES), "a"), save(backwards(cube(VALUES), "y"), "b")]
    np.save("mask.npy", np.concatenate([VALUES, VALUES]))
    with pytest.raises(fs.FormatError, match=r"b.nc.*mask.npy.*either way.*as_stored='grid'"):
        pair(images, "mask.npy")
    np.save("land.npy", VALUES[0])
    np.save("label.npy", np.arange(4))
    fields = (fs.Field("v"), fs.Field("land", static=True), fs.Field("label"))
    image, land, label = everything(
        fs.Dataset({"v": images, "land": "land.npy", "label": "label.npy"}, fields)
    )
    assert_array_equal(image[2], land[2])
    assert label.tolist() == [0, 1, 2, 3]


def test_affines_that_differ_are_refused():
    volume = np.arange(4 * 5 * 6, dtype="i2").reshape(4, 5, 6)
    scan = save_nifti("scan.nii", volume)
    turned = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.3))
    for affine in (nibabel.affines.from_matvec(np.eye(3), [0, 0, 0.5]), np.diag([1, 1, 2, 1]), turned):
        with pytest.raises(fs.FormatError, match=r"scan.nii.*mask.nii.*affine"):
            pair(scan, save_nifti("mask.nii", volume, affine))
    nibabel.save(nibabel.Nifti1Image(volume, None), "bare.nii")
    assert_array_equal(pair(scan, "bare.nii")["mask"][0], volume)


def globe(longitudes, latitudes=(60, 30, 0), names=("lat", "lon")):
    values = np.add.outer(np.multiply(latitudes, 1000), np.mod(longitudes, 360)).astype("f4")[None]
    return xr.DataArray(values, dict(zip(names, (list(latitudes), longitudes))), ("time", *names), "v")


def test_longitudes():
    east, west = np.arange(0, 360, 30), np.arange(-180, 180, 30)
    with pytest.raises(fs.FormatError, match=r"coordinates along 'lon'"):
        pair(save(globe(east), "east"), save(globe(west), "west"))
    with pytest.raises(fs.FormatError, match=r"east.nc.*west.nc.*different orders"):
        fs.Dataset(["east.nc", "west.nc"])
    other = globe([-100, -130, -160, 170], (0, 30, 60), ("latitude", "longitude")).transpose(
        "time", "longitude", ...
    )
    found = pair(save(globe([170, 200, 230, 260]), "a"), save(other, "b"))
    assert_array_equal(found["image"], found["mask"])


def test_nodes_of_a_coarser_grid_are_the_same_ground():
    fine, coarse = (globe(np.arange(0, 360, step), np.arange(90, -91, -step)) for step in (5, 30))
    assert pair(save(fine, "fine"), save(coarse, "coarse"))["mask"].shape == (1, 7, 12)


def test_levels_may_differ_but_not_be_shuffled():
    def on_levels(stem, levels):
        values = np.broadcast_to(np.reshape(levels, (1, -1, 1, 1)), (2, len(levels), 3, 3))
        return save(xr.DataArray(values, {"level": levels}, ("time", "level", "y", "x"), "v"), stem)

    first = on_levels("first", [300, 500, 850])
    for levels, expected in [([850, 500, 300], [300, 500, 850]), ([925, 700, 600],) * 2, ([500],) * 2]:
        assert pair(first, on_levels("other", levels))["mask"][0, :, 0, 0].tolist() == expected
    for source in ({"a": first, "b": on_levels("shuffled", [500, 300, 850])}, [first, "shuffled.nc"]):
        with pytest.raises(fs.FormatError, match="'level' in different orders"):
            fs.Dataset(source)


def test_static_arrays_and_stacks_are_turned():
    square = cube(VALUES[:, :, :12])
    xr.Dataset({"a": square, "b": square.transpose("x", "time", "y")}).to_netcdf("both.nc")
    land = save(backwards(square[0].drop_vars("time"), "y").T, "land")
    fields = (fs.Field("land", static=True), fs.Field(["x.a", "x.b"]))
    static, stack = everything(fs.Dataset({"land": land, "x": "both.nc"}, fields))
    assert_array_equal(stack, np.stack([square, square], 1))
    assert_array_equal(static, [square[0]] * 2)


def test_a_layout_that_names_the_stored_order_keeps_it():
    xr.Dataset({"a": cube(VALUES), "b": cube(VALUES).transpose("time", "x", "y")}).to_netcdf("both.nc")
    fields = (fs.Field("a"), fs.Field("b", to_layout="HW"))
    for layout in ({"b": "WH"}, {"a": "HW", "b": "WH"}, {"a": "HW", "b": "HW"}, "HW"):
        assert_array_equal(*everything(fs.Dataset("both.nc", fields, layout=layout)))
    assert fs.Dataset("both.nc", as_stored=["dims"])[0]["b"].shape == (18, 12)


def test_rows_of_different_dimensions_are_refused():
    square = cube(np.zeros((4, 4, 4)))
    xr.Dataset({"land": square[0].drop_vars("time"), "v": square}).to_netcdf("a.nc")
    with pytest.raises(fs.FormatError, match=r"\(y, x\) and \(time, y, x\).*static=True"):
        fs.Dataset("a.nc", (fs.Field("land"), fs.Field("v")))


def test_hdf5_scales_and_labels():
    with h5py.File("a.h5", "w") as file:
        for name, order in {"a": "nyx", "b": "nxy"}.items():
            file[name] = VALUES.transpose(["nyx".index(letter) for letter in order])
            for dimension, letter in zip(file[name].dims, order):
                dimension.label = letter
    assert_array_equal(everything(fs.Dataset("a.h5"))["b"], VALUES)
    for path, step in {"1.h5": 1, "2.h5": -1}.items():
        with h5py.File(path, "w") as file:
            file["v"], file["rows"] = VALUES[:, ::step], np.arange(5, 17)[::step]
            file["rows"].make_scale()
            file["v"].dims[1].attach_scale(file["rows"])
    assert_array_equal(everything(fs.Dataset(["1.h5", "2.h5"]))["v"][2:], VALUES)


def test_a_zarr_array_that_is_named_by_its_folder_has_its_coordinates():
    save(cube(VALUES), "a", "zarr3"), save(backwards(cube(VALUES), "x"), "b", "zarr2")
    assert_array_equal(everything(fs.Dataset(["a.zarr/v", "b.zarr/v"]))[2:], VALUES)


def test_stacks_of_pictures_are_matched_by_their_axes():
    values = np.arange(3 * 2 * 5 * 6, dtype="u2").reshape(3, 2, 5, 6)
    tifffile.imwrite("a.ome.tif", values, metadata={"axes": "ZCYX"})
    tifffile.imwrite("b.ome.tif", values.swapaxes(0, 1), metadata={"axes": "CZYX"}, photometric="minisblack")
    assert_array_equal(everything(fs.Dataset("*.ome.tif")), [values, values])


def save_ball(kind):
    """Of 14 mm, in voxels of 4 x 1 x 1 mm."""
    z, y, x = (np.arange(16) - 7.5) * 4, np.arange(48) - 23.5, np.arange(48) - 23.5
    ball = (z[:, None, None] ** 2 + y[:, None] ** 2 + x**2 < 14**2).astype("u1")
    if kind == "netcdf":
        return ball, save(xr.DataArray(ball, {"z": z, "y": y, "x": x}, name="v"), "ball")
    if kind == "zarr":
        group = zarr.open_group("ball.zarr", mode="w", zarr_format=2)
        group.create_array("0", data=ball)
        axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [4, 1, 1]}]}
        group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]
        return ball, "ball.zarr"
    if kind == "imagej":
        tifffile.imwrite(
            "ball.tif",
            ball,
            imagej=True,
            resolution=(2, 2),
            metadata={"axes": "ZYX", "spacing": 2, "unit": "um"},
        )
    else:
        sizes = {"PhysicalSizeX": 1, "PhysicalSizeY": 1, "PhysicalSizeZ": 4}
        tifffile.imwrite("ball.tif", ball, ome=True, metadata={"axes": "ZYX", **sizes})
    return ball, "ball.tif"


@pytest.mark.parametrize("kind", ["netcdf", "zarr", "imagej", "ome"])
def test_every_format_gives_its_spacing_to_rotations(kind):
    ball, path = save_ball(kind)
    augment = fs.Augment(rotate=[0, fs.Range(90, 90), 0])

    def overlap(**options):
        turned = everything(
            fs.Dataset(path, fs.Field(), sample_axis=None, layout="DHW", **options), augment=augment
        )
        return (turned[0] & ball).sum() / ball.sum()

    assert overlap() > 0.85 > 0.5 > overlap(as_stored="grid")


def test_a_scalar_serves_its_file():
    for number in range(2):
        rows, value = np.zeros((3, 4), "f4"), np.float32(number + 0.5)
        np.savez(f"{number}.npz", rows=rows, value=value)
        variables = xr.Dataset({"rows": (("time", "x"), rows), "value": value})
        packed = {"value": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
        variables.to_netcdf(f"{number}.nc", format="NETCDF3_64BIT", encoding=packed)
        variables.to_netcdf(f"{number}.nc4")
        variables.to_zarr(f"{number}.zarr", consolidated=False)
    for suffix in ("npz", "nc", "nc4", "zarr"):
        data = fs.Dataset(f"*.{suffix}", (fs.Field("rows"), fs.Field("value", static=True)), window=2)
        assert everything(data)[1].tolist() == [0.5, 0.5, 1.5, 1.5]


def test_as_stored_is_checked():
    with pytest.raises(ValueError, match=r"as_stored.*'dims', 'grid'.*got 'grids'"):
        fs.Dataset(VALUES, as_stored="grids")


def on_named_levels(stem, name, levels, units):
    """Each value is its pressure in hPa."""
    values = np.broadcast_to(np.reshape(levels, (1, -1, 1, 1)), (2, len(levels), 3, 3))
    places = {name: (name, np.multiply(levels, 100 if units == "Pa" else 1), {"units": units})}
    return save(xr.DataArray(values, places, ("time", name, "y", "x"), "v"), stem)


@pytest.mark.parametrize(("name", "units"), [("pressure_level", "hPa"), ("plev", "Pa"), ("p", "Pa")])
def test_levels_are_matched_under_other_names_and_units(name, units):
    first = on_named_levels("first", "level", [300, 500, 850], "millibars")
    second = on_named_levels("second", name, [850, 500, 300], units)
    for found in (everything(fs.Dataset([first, second]))["v"], pair(first, second)["mask"]):
        assert found[-1, :, 0, 0].tolist() == [300, 500, 850]
    files = [first, on_named_levels("other", name, [300, 500, 700], units)]
    with pytest.raises(fs.FormatError, match=r"first.nc.*other.nc.*along 'level'.*as_stored='grid'"):
        fs.Dataset(files)
    assert len(fs.Dataset(files, as_stored="grid")) == 4


def test_levels_are_matched_though_no_other_axis_is_shared():
    def column(name, levels):
        return save(xr.DataArray([levels], {name: levels}, (f"{name}_row", name), "v"), name)

    found = pair(column("level", [300, 500, 850]), column("plev", [850, 500, 300]))
    assert found["mask"].tolist() == [[300, 500, 850]]


@pytest.mark.parametrize("kind", ["netcdf4", "zarr3"])
def test_the_variables_of_one_file_may_be_staggered(kind):
    def saved(stem, left):
        wind = cube(VALUES, left=left).rename(x="xq")
        wind.xq.attrs["axis"] = "X"
        both = xr.Dataset({"t": cube(VALUES), "u": wind})
        both.to_netcdf(f"{stem}.nc") if kind == "netcdf4" else both.to_zarr(
            f"{stem}.zarr", consolidated=False
        )
        return f"{stem}.*"

    assert_array_equal(everything(fs.Dataset(saved("near", 500_005)))["u"], VALUES)
    with pytest.raises(fs.FormatError, match="grids differ"):
        fs.Dataset(saved("far", 500_010))


def test_rows_along_a_map_cover_the_same_ground():
    with pytest.raises(fs.FormatError, match="coordinates along 'y'"):
        pair(save(cube(VALUES)[0], "a"), save(cube(VALUES, top=4_000_030)[0], "b"))


def test_files_that_are_turned_into_other_shapes_say_so():
    volume = np.zeros((4, 5, 6), "i2")
    files = [save_nifti("axial.nii", volume), save_nifti("sagittal.nii", volume, np.eye(4)[[2, 0, 1, 3]])]
    with pytest.raises(ValueError, match=r"\(4, 5, 6\) .*axial.*\(6, 4, 5\) .*sagittal.*as_stored=.*'grid'"):
        fs.DataLoader(fs.Dataset(files, layout="DHW"), 2)
    assert len(fs.DataLoader(fs.Dataset(files, as_stored="grid"), 2)) == 1
    assert fs.Dataset(files, patches=fs.Tiles((4, 4, 4))).scenes == [(4, 5, 6), (6, 4, 5)]


def test_a_mask_that_was_saved_without_its_affine_is_pointed_out():
    volume = np.zeros((4, 5, 6), "i2")
    with pytest.raises(fs.FormatError, match="One is the identity"):
        pair(save_nifti("scan.nii", volume, np.diag([2, 2, 2, 1])), save_nifti("mask.nii", volume))


def test_files_turn_alike_beside_one_that_declares_nothing():
    images = [save_tiff(f"image{number}.tif", VALUES[0]) for number in range(2)]
    tifffile.imwrite("mask0.tif", VALUES[0])
    masks = ["mask0.tif", save_turned_tiff("mask1.tif", VALUES[0], north_up(), "y")]
    for found in pair(masks, images).values():
        assert_array_equal(found[:, 0], [VALUES[0, ::-1]] * 2)


def test_the_same_ground_in_other_numbers():
    east, west = (
        save_tiff(f"{left}.tif", VALUES, north_up(left, 50, 1), "EPSG:4326") for left in (250, -110)
    )
    assert_array_equal(pair(east, west)["mask"][0], VALUES)
    mask = cube(VALUES[:1])
    mask = mask.assign_coords({name: (name, mask[name].values / 1000, {"units": "km"}) for name in "yx"})
    found = pair(save_tiff("image.tif", VALUES), save(backwards(mask, "y"), "mask"))
    assert_array_equal(found["mask"][0], VALUES[0])


def test_soundings_have_levels_of_their_own():
    for name, levels in {"a": [1003, 851], "b": [998, 870]}.items():
        save(xr.DataArray(levels, {"p": ("p", levels, {"units": "hPa"})}, "p", "v"), name)
    assert everything(fs.Dataset("*.nc", sample_axis=None))["v"].tolist() == [[1003, 851], [998, 870]]

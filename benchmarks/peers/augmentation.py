"""The jobs of augment.py in other libraries. Each is a generator that yields how many samples it has made.

They read only what they need of the mapped files where the library allows it, and none stacks a batch.
"""

import itertools
import math
import mmap

import numpy as np
import torch

MEAN, STD = 1.5, 2.5
MULTI_CROP = [(224, (0.32, 1))] * 2 + [(96, (0.05, 0.32))] * 8
_rng = np.random.default_rng(0)


def _rows(*paths):
    """Random rows of aligned files. Copy-on-write, since torch wants arrays that it may write to."""
    arrays = [np.load(path, mmap_mode="c") for path in paths]
    for array in arrays:
        array.reshape(-1)[:: mmap.PAGESIZE // array.itemsize].max()  # Maps every page.
    while True:
        row = _rng.integers(len(arrays[0]))
        yield [np.asarray(array[row]) for array in arrays]


def _surroundings(array, centre, reach):
    return array[(..., *(slice(max(0, int(at - r)), int(at + r) + 2) for at, r in zip(centre, reach)))]


def opencv_affine(path):
    import cv2

    cv2.setNumThreads(1)
    target = np.empty((4, 256, 256), np.float32)
    for (scene,) in _rows(path):
        matrix = cv2.getRotationMatrix2D((127.5, 127.5), _rng.uniform(-180, 180), _rng.uniform(0.7, 1.4))
        matrix[:, 2] += _rng.integers(769, size=2)
        for plane, out in zip(scene, target):
            cv2.warpAffine(plane, matrix, (256, 256), out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            cv2.addWeighted(out, 1 / STD, out, 0, -MEAN / STD, out)
        yield 1


def grid_sample_affine_2d(path):
    """A copy of the surroundings halves its time, and a sum of two steps is faster than `affine_grid`."""
    steps = torch.arange(256) - 127.5
    for (scene,) in _rows(path):
        turn = complex(np.exp(1j * _rng.uniform(-math.pi, math.pi))) / _rng.uniform(0.7, 1.4)
        reach = 128 * (abs(turn.real) + abs(turn.imag))
        near = torch.from_numpy(_surroundings(scene, _rng.uniform(128, 896, 2), (reach, reach))).contiguous()
        grid = torch.view_as_real(steps[:, None] * (1j * turn / reach) + steps * (turn / reach))
        warped = torch.nn.functional.grid_sample(near[None], grid[None], align_corners=False)
        warped.sub_(MEAN).mul_(1 / STD)
        yield 1


def torchvision_affine(path):
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional

    for (scene,) in _rows(path):
        angle, scale = _rng.uniform(-180, 180), _rng.uniform(0.7, 1.4)
        spread = abs(math.sin(math.radians(angle))) + abs(math.cos(math.radians(angle)))
        near = _surroundings(scene, _rng.integers(128, 897, 2), [128 * max(1, scale * spread)] * 2)
        warped = functional.affine(
            torch.from_numpy(near), angle, [0, 0], 1 / scale, [0], InterpolationMode.BILINEAR
        )
        functional.normalize(functional.center_crop(warped, [256]), [MEAN], [STD])
        yield 1


def _window(height, width):
    for _ in range(10):
        area, aspect = height * width * _rng.uniform(0.08, 1), (4 / 3) ** _rng.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if rows <= height and columns <= width:
            top, left = _rng.integers(height - rows + 1), _rng.integers(width - columns + 1)
            return np.s_[top : top + rows, left : left + columns]
    return np.s_[:, :]


def opencv_resized_crop(path):
    import cv2

    cv2.setNumThreads(1)
    target = np.empty((3, 224, 224), np.float32)
    for (photo,) in _rows(path):
        small = cv2.resize(photo[_window(*photo.shape[:2])], (224, 224))
        for plane, out in zip(cv2.split(cv2.flip(small, 1) if _rng.random() < 0.5 else small), target):
            cv2.addWeighted(plane, 1 / STD, plane, 0, -MEAN / STD, out, cv2.CV_32F)
        yield 1


def torchvision_resized_crop(path):
    from torchvision.transforms.v2 import functional

    for (photo,) in _rows(path):
        window = torch.from_numpy(photo[_window(*photo.shape[:2])]).permute(2, 0, 1)
        small = functional.resize(window, [224, 224], antialias=True)
        small = small.flip(-1) if _rng.random() < 0.5 else small
        small.to(torch.float32, memory_format=torch.contiguous_format).sub_(MEAN).mul_(1 / STD)
        yield 1


def torchvision_multi_crop(path, *, pillow):
    from PIL import Image, ImageFilter
    from torchvision.transforms import v2

    def blur_by_pillow(picture):
        return picture.filter(ImageFilter.GaussianBlur(_rng.uniform(0.1, 2)))

    steps = [
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([blur_by_pillow if pillow else v2.GaussianBlur(9, (0.1, 2))], 0.5),
        *[v2.PILToTensor()] * pillow,
    ]
    views = [v2.Compose([v2.RandomResizedCrop(side, area), *steps]) for side, area in MULTI_CROP]
    for (photo,) in _rows(path):
        picture = Image.fromarray(photo) if pillow else torch.from_numpy(photo).permute(2, 0, 1)
        for view in views:
            view(picture).to(torch.float32, memory_format=torch.contiguous_format).sub_(MEAN).mul_(1 / STD)
        yield 1


def dali_resized_crop(path):
    from nvidia.dali import fn, pipeline_def

    rows = _rows(path)

    @pipeline_def(batch_size=32, num_threads=1, device_id=None, exec_async=False, exec_pipelined=False)
    def pipeline():
        photos = fn.external_source(lambda: [next(rows)[0] for _ in range(32)], no_copy=True, layout="HWC")
        small = fn.random_resized_crop(photos, size=224)
        return fn.crop_mirror_normalize(small, mean=MEAN, std=STD, mirror=fn.random.coin_flip())

    running = pipeline()
    while True:
        yield len(running.run()[0])


def ffcv_resized_crop(path):
    from ffcv import Loader, transforms
    from ffcv.fields import RGBImageField
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.loader import OrderOption
    from ffcv.writer import DatasetWriter

    beton, photos = str(path.with_suffix(".beton")), np.load(path, mmap_mode="r")
    writer = DatasetWriter(beton, {"photo": RGBImageField("raw")}, num_workers=1)
    writer.from_indexed_dataset([(np.asarray(photo),) for photo in photos])
    steps = [
        RandomResizedCropRGBImageDecoder((224, 224)),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(np.full(3, MEAN), np.full(3, STD), np.float32),
        transforms.ToTensor(),
    ]
    loader = Loader(beton, 32, 1, order=OrderOption.RANDOM, drop_last=False, pipelines={"photo": steps})
    while True:
        yield sum(len(batch[0]) for batch in loader)


def _rotation():
    matrix = np.eye(3)
    for plane in [1, 2], [0, 2], [0, 1]:
        angle, one = math.radians(_rng.uniform(-30, 30)), np.eye(3)
        one[np.ix_(plane, plane)] = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
        matrix = matrix @ one
    return matrix * _rng.uniform(0.7, 1.4)


def _volume_warps(paths):
    """The part of an image and its mask that a random warp of a random patch reaches, and the warp."""
    for arrays in _rows(*paths.values()):
        matrix, centre = _rotation(), _rng.integers(64, 237, 3)
        yield *(torch.from_numpy(_surroundings(a, centre, 64 * abs(matrix).sum(1))) for a in arrays), matrix


def grid_sample_affine(paths):
    from torch.nn.functional import affine_grid, grid_sample

    for image, mask, matrix in _volume_warps(paths):
        theta = torch.zeros(1, 3, 4)
        theta[0, :, :3] = torch.tensor(matrix * 128 / np.array(image.shape[1:])[:, None]).flip(0, 1)
        grid = affine_grid(theta, [1, 1, 128, 128, 128], align_corners=False)
        grid_sample(image[None], grid, align_corners=False).sub_(MEAN).mul_(1 / STD)
        grid_sample(mask[None].float(), grid, "nearest", align_corners=False).to(mask.dtype)
        yield 1


def monai_affine(paths):
    from monai.data import set_track_meta
    from monai.transforms import RandAffined

    set_track_meta(False)
    warp = RandAffined(
        ["image", "mask"],
        (128, 128, 128),
        prob=1,
        rotate_range=[math.radians(30)] * 3,
        scale_range=[(-0.3, 0.4)] * 3,
        mode=("bilinear", "nearest"),
        padding_mode="zeros",
        cache_grid=True,
    )
    for image, mask, _ in _volume_warps(paths):
        warp({"image": image, "mask": mask})["image"].sub_(MEAN).mul_(1 / STD)
        yield 1


def to_blosc2(paths):
    """The first two cases, with nnU-Net's codec and chunks of a patch."""
    import blosc2

    converted = {}
    for name, path in paths.items():
        array = np.load(path, mmap_mode="r")
        converted[name] = path.with_suffix(".b2nd")
        parameters = {"codec": blosc2.Codec.ZSTD, "clevel": 8}
        blosc2.asarray(
            np.asarray(array[:2]),
            urlpath=str(converted[name]),
            chunks=(1, 1, 128, 128, 128),
            blocks=(1, 1, 16, 16, 16),
            cparams=parameters,
        )
    return converted


def _nnunet_transforms():
    """nnU-Net 2.8's defaults for a 128^3 patch, without the smaller masks for deep supervision."""
    from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
    from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
    from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
    from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
    from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
    from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
    from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
    from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
    from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTansform

    spatial = SpatialTransform(
        (128, 128, 128),
        0,
        random_crop=False,
        rotation=(-math.pi / 6, math.pi / 6),
        scaling=(0.7, 1.4),
        p_synchronize_scaling_across_axes=1,
        border_mode_seg="constant",
        padding_value_seg=-1,
    )
    quarter, exponent = BGContrast((0.75, 1.25)), BGContrast((0.7, 1.5))
    return spatial, [
        (0.1, GaussianNoiseTransform((0, 0.1), synchronize_channels=True)),
        (0.1, GaussianBlurTransform((0.5, 1))),
        (0.15, MultiplicativeBrightnessTransform(quarter, False)),
        (0.15, ContrastTransform(quarter, True, False)),
        (0.125, SimulateLowResolutionTransform((0.5, 1), False, True, None)),
        (0.1, GammaTransform(exponent, 1, False, 1, 1)),
        (0.3, GammaTransform(exponent, 0, False, 1, 1)),
        (1, MirrorTransform((0, 1, 2))),
        (1, RemoveLabelTansform(-1, 0)),
    ]


def nnunet(paths, size):
    """Rotation and scaling come exactly as often as their chances say, five samples at a time."""
    spatial, others = _nnunet_transforms()
    if paths["image"].suffix == ".b2nd":
        import blosc2

        arrays = [blosc2.open(str(path), mode="r", dparams={"nthreads": 1}) for path in paths.values()]
    else:
        arrays = [np.load(path, mmap_mode="r") for path in paths.values()]
    side = 205  # What nnU-Net cuts out, to have room for the warp.
    turns = itertools.product(range(5), repeat=2)
    schedule = itertools.cycle([(first == 0, second == 0) for first, second in turns])
    yield 1
    for number in itertools.count(1):
        spatial.p_rotation, spatial.p_scaling = map(float, next(schedule))
        box = (
            _rng.integers(arrays[0].shape[0]),
            ...,
            *(slice(at, at + side) for at in _rng.integers(96, size=3)),
        )
        image, mask = (torch.from_numpy(np.array(array[box])) for array in arrays)
        sample = spatial(image=image, segmentation=mask.to(torch.int16))
        for chance, transform in others:
            sample = transform(**sample) if _rng.random() < chance else sample
        if number % 5 == 0 or size < 1:
            yield 1 if size < 1 else 5

"""ImageNet's training recipe in each loader: a random resized crop to 224, a flip, and normalised float32.

Each yields batches of (pictures, labels) for ever. Epochs are made long, so that none pays for starting one.
"""

import itertools

import numpy as np
import torch

BATCH, SIDE, REPEATS = 64, 224, 200
MEAN, STD = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255
MORE_WORKERS = {
    name: [0] for name in ("fastshard", "pillow", "torchvision", "fastshard_masks", "pillow_masks")
}


def _repeated(data):
    return torch.utils.data.Subset(data, np.arange(REPEATS * len(data)) % len(data))


def _forever(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def fastshard(folder, workers, memory="400MiB"):
    """That is too little memory to keep the decoded pictures."""
    import fastshard as fs

    data = fs.Dataset(folder, (fs.Field(mode="RGB", mean=MEAN, std=STD), fs.Info("folder")))
    augment = fs.Augment(crop=SIDE, area=(0.08, 1), hflip=True)
    loader = fs.DataLoader(_repeated(data), BATCH, True, num_workers=workers, augment=augment, memory=memory)
    assert ("decoded pictures" in loader.explain()) == (memory is None)
    return _forever(loader)


def fastshard_keeping(folder, workers):
    return fastshard(folder, workers, None)


def _image_folder(folder, workers, steps, **options):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import Compose

    torch.set_num_threads(1)
    data = ImageFolder(folder, Compose(steps), **options)
    return _forever(torch.utils.data.DataLoader(_repeated(data), BATCH, True, num_workers=workers))


def pillow(folder, workers):
    from torchvision import transforms as t

    steps = [t.RandomResizedCrop(SIDE), t.RandomHorizontalFlip(), t.ToTensor()]
    return _image_folder(folder, workers, [*steps, t.Normalize(MEAN / 255, STD / 255, inplace=True)])


def torchvision(folder, workers):
    """Its own decoder, and its second transforms on uint8."""
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32)]
    return _image_folder(
        folder, workers, [*steps, v2.Normalize(list(MEAN), list(STD), inplace=True)], loader=decode_image
    )


def dali(folder, workers):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=workers, device_id=None)
    def recipe():
        files, labels = fn.readers.file(file_root=str(folder), random_shuffle=True)
        crops = fn.decoders.image_random_crop(
            files, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        resized = fn.resize(crops, size=[SIDE, SIDE])
        flips = fn.random.coin_flip()
        return fn.crop_mirror_normalize(resized, mean=MEAN.tolist(), std=STD.tolist(), mirror=flips), labels

    pipeline = recipe()
    while True:
        yield pipeline.run()


def spdl(folder, workers):
    """FFmpeg decodes, crops, resizes and flips."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    torch.set_num_threads(1)
    paths, rng = sorted(map(str, folder.glob("*/*"))), np.random.default_rng(0)
    mean, std = (torch.tensor(each, dtype=torch.float32)[:, None, None] for each in (MEAN, STD))

    def decode(path):
        area, aspect = rng.uniform(0.08, 1), np.exp(rng.uniform(-0.288, 0.288))
        width, height = f"min(iw\\,sqrt(iw*ih*{area * aspect}))", f"min(ih\\,sqrt(iw*ih*{area / aspect}))"
        crop = f"crop={width}:{height}:(iw-ow)*{rng.random()}:(ih-oh)*{rng.random()}"
        steps = f"{crop},scale={SIDE}:{SIDE}:flags=bilinear,{'hflip,' * rng.integers(2)}format=rgb24"
        return spdl.io.decode_packets(spdl.io.demux_image(path), filter_desc=steps)

    def load(_):
        frames = [decode(paths[at]) for at in rng.integers(len(paths), size=BATCH)]
        pictures = spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)
        return (pictures.to(torch.float32, memory_format=torch.contiguous_format).sub_(mean).div_(std),)

    load(0)  # The pipeline would pass over its errors.
    builder = PipelineBuilder().add_source(itertools.count()).pipe(load, concurrency=workers).add_sink(2)
    with (pipeline := builder.build(num_threads=workers)).auto_stop():
        yield from pipeline


def ffcv(folder, workers):
    """Its JPEG mode encodes each picture again, at its usual quality of 90, which decodes quicker."""
    from ffcv import Loader, transforms
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.loader import OrderOption
    from ffcv.writer import DatasetWriter
    from torchvision.datasets import ImageFolder

    data, path = ImageFolder(folder), folder.parent / "photos.beton"
    if not path.exists():
        fields = {"image": RGBImageField(write_mode="jpg", jpeg_quality=90), "label": IntField()}
        DatasetWriter(str(path), fields, num_workers=1).from_indexed_dataset(data)
    steps = [RandomResizedCropRGBImageDecoder((SIDE, SIDE)), transforms.RandomHorizontalFlip()]
    steps += [
        transforms.NormalizeImage(MEAN, STD, np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    indices = np.tile(np.arange(len(data)), REPEATS)
    return _forever(
        Loader(
            str(path), BATCH, workers, order=OrderOption.RANDOM, indices=indices, pipelines={"image": steps}
        )
    )


def fastshard_masks(folder, workers):
    import fastshard as fs

    data = _repeated(fs.Dataset(folder, (fs.Field(), fs.Info("folder"))))
    loader = fs.DataLoader(data, 4, True, num_workers=workers, memory="160MiB")
    assert "decoded pictures" not in loader.explain()
    return _forever(loader)


def pillow_masks(folder, workers):
    from PIL import Image
    from torchvision.datasets import ImageFolder

    torch.set_num_threads(1)
    data = ImageFolder(folder, np.array, loader=Image.open)
    return _forever(torch.utils.data.DataLoader(_repeated(data), 4, True, num_workers=workers))

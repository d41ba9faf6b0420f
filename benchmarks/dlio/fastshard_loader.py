"""fastshard as a data loader of the DLIO benchmark, for its npy and npz formats.

With this folder on PYTHONPATH, add to a dlio_benchmark command:

    ++workload.reader.data_loader_classname=fastshard_loader.FastshardLoader
    ++workload.reader.data_loader_sampler=index
"""

from dlio_benchmark.common.enumerations import DataLoaderType, DatasetType, FormatType, Shuffle
from dlio_benchmark.data_loader.base_data_loader import BaseDataLoader

import fastshard as fs


class FastshardLoader(BaseDataLoader):
    def __init__(self, format_type, dataset_type, epoch_number):
        super().__init__(format_type, dataset_type, epoch_number, DataLoaderType.CUSTOM)
        if format_type not in (FormatType.NPY, FormatType.NPZ):
            raise ValueError(f"dataset.format is {format_type}; fastshard reads npy and npz")
        if self._args.record_length_stdev:
            raise ValueError(
                "the samples of a fastshard dataset have one shape; generate the data with "
                "dataset.record_length_stdev=0"
            )
        self._loader = None
        self._epoch = 0

    def read(self):
        args = self._args
        training = self.dataset_type is DatasetType.TRAIN
        dataset = fs.Dataset(
            list(args.file_list_train if training else args.file_list_eval),
            fs.Field("x" if self.format_type is FormatType.NPZ else None),
            sample_axis=-1,
        )
        self._loader = fs.DataLoader(
            dataset,
            batch_size=self.batch_size,
            shuffle=training and args.sample_shuffle is not Shuffle.OFF,
            drop_last=True,
            num_workers=args.read_threads,
            seed=args.seed,
            rank=args.my_rank,
            world_size=args.comm_size,
        )

    def next(self):
        self._loader.set_epoch(self._epoch if self._args.seed_change_epoch else 0)
        self._epoch += 1
        yield from self._loader

    def finalize(self):
        """DLIO calls this after every epoch, so the loader stays open."""

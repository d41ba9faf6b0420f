"""Datasets as users write them around ours. Spawned workers import them from here."""

from concurrent.futures import ThreadPoolExecutor

import torch.utils.data

import fastshard as fs


class Own(fs.Dataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


class Holding(torch.utils.data.Dataset):
    def __init__(self, inner, times=1):
        self.inner, self.times = inner, times

    def __len__(self):
        return self.times * len(self.inner)

    def __getitem__(self, index):
        return self.inner[index % len(self.inner)]


class Threaded(Holding):
    def __getitem__(self, index):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.inner.__getitem__, index).result()


class Batching(Holding):
    def __getitems__(self, indices):
        return [self.inner[int(index)] for index in indices]


class Streamed(torch.utils.data.IterableDataset):
    """Batches of `size` come in the order of the indices, with any number of workers."""

    def __init__(self, inner, size, laps=1):
        self.inner, self.size, self.laps = inner, size, laps

    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        indices = list(range(len(self.inner))) * self.laps
        return (self.inner[index] for index in indices if index // self.size % workers == worker)

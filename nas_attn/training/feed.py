"""Batches of a prepared data set, on the device."""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nas_attn.data.dataset import Dataset, Split
from nas_attn.data.folds import fold_numbers

_RESIDENT_SHARE = 0.1
"""A split stays on a GPU if it takes less than this share of the memory, which several trials may have to share."""


class Feed:
    """Splits laid end to end. On the CPU, and if too large for a GPU, batches come straight from the memory maps."""

    def __init__(self, splits: Sequence[Split], device: torch.device, rows: np.ndarray | None = None) -> None:
        """`rows` picks some of their images."""
        self.device = device
        self._rows = np.arange(sum(map(len, splits))) if rows is None else rows
        self.labels = torch.tensor(np.concatenate([split.labels for split in splits])[self._rows], device=device)
        self.groups = np.concatenate([split.groups for split in splits])[self._rows]
        self._mapped = [np.asarray(split.images) for split in splits]
        self._resident = None
        size = sum(images.nbytes for images in self._mapped)
        if device.type == "cuda" and size < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[1]:
            self._resident = torch.from_numpy(np.concatenate(self._mapped)[self._rows]).to(device)

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Images as stored (N×H×W×C) and their labels."""
        for on_host, on_device in zip(order.split(size), order.to(self.device).split(size), strict=True):
            yield self._images(on_host, on_device), self.labels[on_device]

    def _images(self, on_host: Tensor, on_device: Tensor) -> Tensor:
        if self._resident is not None:
            return self._resident[on_device]
        indices, first = self._rows[on_host.numpy()], self._mapped[0]
        gathered = np.empty((len(indices), *first.shape[1:]), first.dtype)
        for part in self._mapped:
            inside = (indices >= 0) & (indices < len(part))
            gathered[inside] = part[indices[inside]]
            indices = indices - len(part)
        images = torch.from_numpy(gathered)
        return images if self.device.type == "cpu" else images.pin_memory().to(self.device, non_blocking=True)


class Data:
    """The three splits and their normalisation. A split is touched only when it is first asked for."""

    def __init__(self, dataset: Dataset, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self._mean = torch.tensor(mean, device=device).view(-1, 1, 1)
        self._std = torch.tensor(std, device=device).view(-1, 1, 1)
        self._feeds: dict[str, Feed] = {}
        self.memory_format = torch.contiguous_format
        """Of the inputs. A trainer sets it to what its model can take."""

    def __getitem__(self, split: str) -> Feed:
        """One split, or several as in "train+val"."""
        if split not in self._feeds:
            self._feeds[split] = Feed([self.dataset.splits[name] for name in split.split("+")], self.device)
        return self._feeds[split]

    def of_fold(self, fold: int, count: int) -> Self:
        """The same data with this fold as "test", and the other images outside validation as "train"."""
        data, is_tested = copy.copy(self), fold_numbers(self.dataset, count) == fold
        pool = [self.dataset.splits["train"], self.dataset.splits["test"]]
        data._feeds = {"val": self["val"]}
        for name, members in (("train", ~is_tested), ("test", is_tested)):
            data._feeds[name] = Feed(pool, self.device, np.flatnonzero(members))
        return data

    def normalise(self, images: Tensor) -> Tensor:
        """From N×H×W×C as stored to the network's input: N×C×H×W floats."""
        floats = images.permute(0, 3, 1, 2).to(torch.float32, copy=True, memory_format=self.memory_format)
        return floats.sub_(self._mean).div_(self._std)

"""Both papers' studies as one PyTorch script: python -m benchmarks.torch_script STUDY SEEDS EPOCHS

It does the work of `configs/fusion.py` or `configs/pcnn_gru.py` on the simulated recordings: it
denoises, trains with a validation after each epoch, fits the SVCs and scores. It draws no figure,
checks no data and saves nothing. On a CPU each core has a process. On a GPU each seed has a CUDA
graph and a stream.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks import scipy_peers
from benchmarks.torch_peers import DEVICE, captured, wait
from gearjax.datasets.simulated import CLASSES, simulated

CORES = len(os.sched_getaffinity(0))
SPLITS = TRAIN, VALIDATION, TEST = range(3)


class Split(NamedTuple):
    inputs: list[np.ndarray]  # (windows, channels, height, width) for each branch
    labels: np.ndarray


def block(channels: int, features: int, kernel: tuple, pool: tuple, stride: int = 1) -> nn.Module:
    padding = kernel[0] // 2, (kernel[1] - stride) // 2
    convolution = nn.Conv2d(channels, features, kernel, (1, stride), padding)
    return nn.Sequential(convolution, nn.MaxPool2d(pool), nn.ReLU())


class FusionCnn(nn.Module):
    batch, decay = 64, 0.0

    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*(block(*x, kernel, pool) for x in [(1, 6), (6, 8), (8, 12)]))
            for kernel, pool in [((1, 3), (1, 2)), ((3, 3), (2, 2))]
        )
        self.hidden = nn.Sequential(nn.Dropout(0.5), nn.Linear(12 * (128 + 64), 128), nn.ReLU())
        self.logits = nn.Linear(128, len(CLASSES))

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        encoded = [branch(x) for branch, x in zip(self.branches, inputs, strict=True)]
        return self.hidden(torch.cat([x.permute(0, 2, 3, 1).flatten(1) for x in encoded], 1))


class PcnnGru(nn.Module):
    batch, decay = 32, 0.02

    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(block(1, 32, (1, 64), (1, 4), 8), block(32, 64, (1, 5), (1, 2)))
            for _ in range(2)
        )
        self.gru = nn.GRU(128, 16, batch_first=True)
        self.hidden = nn.Sequential(nn.Flatten(), nn.Dropout(0.4), nn.Linear(512, 32), nn.Tanh())
        self.logits = nn.Linear(32, len(CLASSES))

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        encoded = [branch(x)[:, :, 0].mT for branch, x in zip(self.branches, inputs, strict=True)]
        return self.hidden(self.gru(torch.cat(encoded, -1))[0])


def windows(length: int, per_recording: int, shares: tuple[int, ...]) -> list[Split]:
    """Each class has ten recordings, and `shares` says how many of them go to each split."""
    signals = np.array([x.signal[:, : per_recording * length] for x in simulated()])
    cut = signals.reshape(len(CLASSES), 10, 2, per_recording, length).swapaxes(2, 3)
    splits = []
    for part in np.split(cut - cut.mean(-1, keepdims=True), np.cumsum(shares)[:-1], 1):
        x = part.reshape(-1, 2, 1, 1, length)
        labels = np.arange(len(CLASSES)).repeat(len(x) // len(CLASSES))
        splits.append(Split([x[:, 0], x[:, 1]], labels))
    return splits


def fusion_inputs() -> list[Split]:
    splits = windows(1024, 100, (7, 2, 1))
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        waves = [pool.map(scipy_peers.gram_denoise, x.inputs[0][:, 0, 0]) for x in splits]
    waves = [np.array(x, "f4") / np.std(waves[TRAIN], dtype="f4") for x in waves]
    return [
        Split([x[:, None, None], scipy_peers.stft_images(x)[:, None]], split.labels)
        for x, split in zip(waves, splits, strict=True)
    ]


def standardised(splits: list[Split]) -> list[Split]:
    moments = [(x.mean(), x.std()) for x in splits[TRAIN].inputs]
    return [
        Split([(x - m) / s for x, (m, s) in zip(inputs, moments, strict=True)], labels)
        for inputs, labels in splits
    ]


class Seed:
    """One network and its optimiser."""

    def __init__(self, kind: type, data: list[tuple], seed: int) -> None:
        torch.manual_seed(seed)
        self.network, self.data = kind().to(DEVICE, memory_format=torch.channels_last), data
        self.steps = torch.zeros((), device=DEVICE)
        self.rate = torch.tensor(1e-3, device=DEVICE)
        options = dict(eps=1e-7, fused=True, capturable=DEVICE == "cuda")
        self.optimiser = torch.optim.Adam(self.network.parameters(), self.rate, **options)

    def step(self, batch: torch.Tensor) -> None:
        (inputs, labels), network = self.data[TRAIN], self.network
        self.optimiser.zero_grad()
        logits = network.logits(network([x[batch] for x in inputs]))
        F.cross_entropy(logits, labels[batch]).backward()
        self.optimiser.step()
        if network.decay:
            self.rate.copy_(1e-3 / (1 + network.decay * self.steps.add_(1)))

    @torch.no_grad()
    def features(self, split: int) -> torch.Tensor:
        self.network.eval()
        size = self.network.batch if DEVICE == "cpu" else 4096
        chunks = zip(*(x.split(size) for x in self.data[split][0]), strict=True)
        features = torch.cat([self.network(list(x)) for x in chunks])
        self.network.train()
        return features

    @torch.no_grad()
    def accuracy(self, split: int) -> torch.Tensor:
        guesses = self.network.logits(self.features(split)).argmax(1)
        return (guesses == self.data[split][1]).float().mean()

    def score(self) -> Callable[[], float]:
        """Does the device's part, and returns the host's."""
        if isinstance(self.network, PcnnGru):
            return self.accuracy(TEST).item
        sets = [(self.features(x).cpu(), self.data[x][1].cpu()) for x in (TRAIN, TEST)]
        return partial(svc_accuracy, *sets)


def svc_accuracy(train: tuple, test: tuple) -> float:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler
    from sklearn.svm import SVC

    return make_pipeline(MinMaxScaler(), SVC(C=0.75, gamma=0.14)).fit(*train).score(*test)


def on_a_core(seed: int) -> float:
    """It finds the study in the globals of the process that forked it."""
    own = Seed(KIND, DATA, seed)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(DATA[TRAIN][1])).split(KIND.batch):
            own.step(batch)
        own.accuracy(VALIDATION).item()
    return own.score()()


def on_a_gpu(count: int) -> list[float]:
    seeds = [Seed(KIND, DATA, seed) for seed in range(count)]
    streams = [torch.cuda.Stream() for _ in seeds]
    steps = [captured(x.step, (KIND.batch,), s) for x, s in zip(seeds, streams, strict=True)]
    for _ in range(EPOCHS):
        orders = torch.rand(count, len(DATA[TRAIN][1]), device=DEVICE).argsort()
        wait()  # the other streams read the orders
        for batches in orders.split(KIND.batch, 1):
            for step, batch in zip(steps, batches, strict=True):
                step(batch)
        for seed, stream in zip(seeds, streams, strict=True):
            with torch.cuda.stream(stream):
                seed.accuracy(VALIDATION)
        wait()
    with ThreadPoolExecutor(CORES) as pool:
        return [x.result() for x in [pool.submit(seed.score()) for seed in seeds]]


def on_the_device(split: Split) -> tuple:
    inputs = [torch.as_tensor(x, device=DEVICE) for x in split.inputs]
    labels = torch.as_tensor(split.labels, device=DEVICE)
    return [x.contiguous(memory_format=torch.channels_last) for x in inputs], labels


if __name__ == "__main__":
    STUDY, SEEDS, EPOCHS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    KIND = FusionCnn if STUDY == "fusion" else PcnnGru
    prepared = fusion_inputs() if STUDY == "fusion" else windows(2048, 30, (6, 2, 2))
    DATA = [on_the_device(x) for x in standardised(prepared)]
    if DEVICE == "cuda":
        scores = on_a_gpu(SEEDS)
    else:
        with multiprocessing.get_context("fork").Pool(min(CORES, SEEDS)) as workers:
            scores = workers.map(on_a_core, range(SEEDS), 1)
    print(f"accuracy {100 * np.mean(scores):.2f} %")

"""The networks in PyTorch: channels-last, pooling before ReLU, and fused Adam."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.torch_backbones import ENCODERS, Layers
from benchmarks.worker import Entry, Share, Task, part

Weights = dict[str, torch.Tensor]
Step = Callable[[torch.Tensor], None]  # trains on a batch of indices
_GRU_WEIGHTS = [f"temporal_0.{x}" for x in ("kernel", "recurrent", "bias", "carried_bias")]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True  # as JAX has it


def loop(task: Task, share: Share) -> Entry:
    """One seed after another."""
    steps = [_stepper(task) for _ in part(np.arange(task["seeds"]), share)]
    return _answer(task), lambda: _epochs(task, steps)


def graphs(task: Task, share: Share) -> Entry:
    """Each seed's step as a CUDA graph on a stream of its own, so that the seeds overlap."""
    seeds, batch = int(task["seeds"]), int(task["batch"])
    streams = [torch.cuda.Stream() for _ in range(seeds)]
    steps = [captured(_stepper(task), (batch,), stream) for stream in streams]

    def step_all(batches: torch.Tensor) -> None:
        for step, own in zip(steps, batches, strict=True):
            step(own)

    return _answer(task), lambda: _epochs(task, [step_all], (seeds,))


def vmapped_graph(task: Task, share: Share) -> Entry:
    """All seeds at once through `torch.func.vmap`, with the step replayed as one CUDA graph."""
    seeds, batch = int(task["seeds"]), int(task["batch"])
    step = captured(_stepper(task, seeds), (seeds, batch), torch.cuda.Stream())
    return _answer(task, mapped=True), lambda: _epochs(task, [step], (seeds,))


def denoise(task: Task, share: Share) -> Entry:
    """Rank 80 through a batched `eigh` of the Gram matrices, from the host and back."""
    torch.backends.cuda.matmul.allow_tf32 = False  # too coarse for a Gram matrix

    def denoised(windows: np.ndarray) -> np.ndarray:
        x = torch.as_tensor(windows, device=DEVICE)
        length = x.shape[1]
        matrix = x.unfold(1, length // 2 + 1, 1)
        left = torch.linalg.eigh(matrix @ matrix.mT)[1][..., -80:].mT
        products = torch.fft.rfft(left, length) * torch.fft.rfft(left @ matrix, length)
        counts = torch.arange(1, length + 1, device=DEVICE)
        return (torch.fft.irfft(products.sum(1)) / counts.minimum(counts.flip(0))).cpu().numpy()

    return denoised(task["windows"][:32]), lambda: denoised(task["windows"])


def _network(task: Task, mapped: bool) -> Callable:
    gru = _plain_gru if mapped else _library_gru  # the library's has no batching rule

    def pcnn_gru(w: Weights, inputs: list[torch.Tensor], train: bool) -> torch.Tensor:
        branches = []
        for sensor in range(2):
            x = inputs[0][:, sensor].permute(0, 2, 1)[:, :, None]
            x = _block(w, f"encoder_{sensor}.ConvPool_0", x, (1, 4), stride=8)
            branches.append(_block(w, f"encoder_{sensor}.ConvPool_1", x, (1, 2))[:, :, 0].mT)
        x = F.dropout(gru(w, torch.cat(branches, -1)).flatten(1), 0.4, train)
        return _dense(w, "logits_0", torch.tanh(_dense(w, "hidden_0", x)))

    def fusion(w: Weights, inputs: list[torch.Tensor], train: bool) -> torch.Tensor:
        branches = []
        for view, (x, pool) in enumerate([(inputs[0], (1, 2)), (inputs[1][:, 0], (2, 2))]):
            x = x.permute(0, 3, 1, 2)
            for layer in range(3):
                x = _block(w, f"encoder_{view}.ConvPool_{layer}", x, pool)
            branches.append(x.permute(0, 2, 3, 1).flatten(1))
        x = F.dropout(torch.cat(branches, 1), 0.5, train)
        return _dense(w, "logits_0", F.relu(_dense(w, "hidden_0", x)))

    def backbone(w: Weights, inputs: list[torch.Tensor], train: bool) -> torch.Tensor:
        x = inputs[0].movedim(1, -2).flatten(-2)  # the sensors become channels
        x = (x if x.ndim == 4 else x[:, None]).contiguous().permute(0, 3, 1, 2)
        return _dense(w, "logits_0", ENCODERS[str(task["study"])](Layers(w), x))

    return dict(pcnn_gru=pcnn_gru, fusion=fusion).get(str(task["study"]), backbone)


def _block(w: Weights, name: str, x: torch.Tensor, pool: tuple, stride: int = 1) -> torch.Tensor:
    kernel = w[f"{name}.kernel"]
    padding = (kernel.shape[2] // 2, (kernel.shape[3] - stride) // 2)
    x = F.conv2d(x, kernel, w[f"{name}.bias"], (1, stride), padding)
    return F.relu(F.max_pool2d(x, pool))


def _dense(w: Weights, name: str, x: torch.Tensor) -> torch.Tensor:
    return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.kernel"])


def _library_gru(w: Weights, x: torch.Tensor) -> torch.Tensor:
    weights = [w[name] for name in _GRU_WEIGHTS]
    return torch.gru(x, x.new_zeros(1, len(x), 16), weights, True, 1, 0.0, True, False, True)[0]


def _plain_gru(w: Weights, x: torch.Tensor) -> torch.Tensor:
    states = [x.new_zeros(len(x), 16)]
    for projected in F.linear(x, w["temporal_0.kernel"], w["temporal_0.bias"]).unbind(1):
        carried = F.linear(states[-1], w["temporal_0.recurrent"])
        reset, update = torch.sigmoid(projected[:, :32] + carried[:, :32]).chunk(2, 1)
        candidate = torch.tanh(projected[:, 32:] + reset * carried[:, 32:])
        states.append(torch.lerp(candidate, states[-1], update))
    return torch.stack(states[1:], 1)


def _weights(task: Task) -> Weights:
    weights = {name: torch.tensor(x, device=DEVICE) for name, x in task.items() if "." in name}
    for name, x in weights.items():
        if name.startswith("temporal"):  # PyTorch has the reset gate first
            weights[name] = torch.cat([x[16:32], x[:16], x[32:]])
        elif x.ndim > 2 and "Conv" in name:
            x = x.reshape(-1, *x.shape[-3:]).permute(3, 2, 0, 1)
            weights[name] = x.contiguous(memory_format=torch.channels_last)
    if _GRU_WEIGHTS[0] in weights:  # cuDNN wants them in one buffer, with a second bias
        weights[_GRU_WEIGHTS[3]] = torch.zeros_like(weights[_GRU_WEIGHTS[2]])
        parts = [weights[name] for name in _GRU_WEIGHTS]
        views = torch.cat([x.flatten() for x in parts]).split([x.numel() for x in parts])
        for name, view in zip(_GRU_WEIGHTS, views, strict=True):
            weights[name] = view.view_as(weights[name]).detach()
    return weights


def _inputs(task: Task) -> list[torch.Tensor]:
    return [torch.as_tensor(x, device=DEVICE) for k, x in task.items() if k.startswith("input")]


def _answer(task: Task, mapped: bool = False) -> np.ndarray:
    weights = {name: x.double() for name, x in _weights(task).items()}  # never TF32
    inputs = [x[:32].double() for x in _inputs(task)]
    return _network(task, mapped)(weights, inputs, False).cpu().numpy()


def _stepper(task: Task, seeds: int = 0) -> Step:
    """Makes a model, or `seeds` of them stacked, and returns its step on a batch of indices."""
    network, inputs = _network(task, seeds > 0), _inputs(task)
    labels = torch.as_tensor(task["labels"], device=DEVICE)
    weights = {
        name: (torch.stack([x] * seeds) if seeds else x).requires_grad_()
        for name, x in _weights(task).items()
    }
    optimiser = torch.optim.Adam(weights.values(), eps=1e-7, fused=True, capturable=DEVICE != "cpu")

    def loss(weights: Weights, batch: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(network(weights, [x[batch] for x in inputs], True), labels[batch])

    objective = torch.func.vmap(loss, randomness="different") if seeds else loss

    def step(batch: torch.Tensor) -> None:
        optimiser.zero_grad()
        # A CUDA graph cannot hold autocast's cache.
        with torch.autocast(DEVICE, torch.bfloat16, "precision" in task, cache_enabled=False):
            total = objective(weights, batch).sum()
        total.backward()
        optimiser.step()

    return step


def captured(step: Step, shape: tuple[int, ...], stream: torch.cuda.Stream) -> Step:
    """The step as a CUDA graph, for batches of indices of up to that shape."""
    indices, graph = torch.zeros(shape, dtype=torch.long, device=DEVICE), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(indices)
    with torch.cuda.graph(graph, stream=stream):
        step(indices)

    def replay(batch: torch.Tensor, _keeps_weights_alive: Step = step) -> None:
        with torch.cuda.stream(stream):
            indices[..., : batch.shape[-1]] = batch
            graph.replay()

    return replay


def _epochs(task: Task, steps: list[Step], seed_axis: tuple[int, ...] = ()) -> None:
    for step in steps:
        order = torch.rand(*seed_axis, len(task["labels"]), device=DEVICE).argsort()
        wait()  # other streams read the order
        for batch in order.split(int(task["batch"]), -1):
            step(batch)
        wait()


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()

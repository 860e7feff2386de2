"""gearjax as a contender, and the tasks that all contenders get."""

import functools

import jax
import numpy as np
from flax import traverse_util

import gearjax
from benchmarks.scipy_peers import RUN_UP, SCALES
from benchmarks.worker import Entry, Share, Task
from gearjax import signal
from gearjax.config import variants
from gearjax.config.sections import Settings
from gearjax.experiment import plan
from gearjax.inputs.preprocess import Inputs
from gearjax.models import Network
from gearjax.training import fit, step
from gearjax.training.learner import stacked
from gearjax.training.seeds import Seeds
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.trial import Trial

_OWN_VIEWS = dict(own_1d="waveform", own_2d="spectrogram")


def settings_of(study: str, dataset: str | None = None, **typed: str) -> Settings:
    """Of a bundled study, or of `resnet` with a user's encoder in its place."""
    if study in _OWN_VIEWS:
        own = {"model.encoder": "{'target': 'benchmarks.own_model:SmallResNet'}"}
        study, typed = "resnet", own | {"model.views": _OWN_VIEWS[study]} | typed
    return variants.override(gearjax.load_config(study, dataset), typed)


def first_trial(study: str, dataset: str, **typed: str) -> Trial:
    trials = plan.make(variants.resolve(settings_of(study, dataset, **typed))).trials
    return next(iter(trials.values()))


def _training_windows(trial: Trial) -> np.ndarray:
    return trial.preprocess.centre(trial.data.raw(trial.data.fold.train))


def windows_task(dataset: str, count: int) -> Task:
    """(count, 1024) training windows of all classes, with no offset and unit variance."""
    windows = _training_windows(first_trial("fusion", dataset))[:, 0]
    return dict(
        windows=windows[np.linspace(0, len(windows) - 1, count).astype(int)] / windows.std()
    )


def training_task(study: str, seeds: int, count: int | None = None, **typed: str) -> Task:
    """A study's training set as the network takes it, and weights for the check of answers.

    `count` keeps only that many windows.
    """
    trial = first_trial(study, "simulated", **typed)
    labels = trial.data.fold.train.label
    kept = np.linspace(0, len(labels) - 1, count or len(labels)).round().astype(int)
    windows = _training_windows(trial)[kept]
    inputs = trial.preprocess.fit(windows)[1].views
    weights = jax.eval_shape(trial.network.init, jax.random.key(0), inputs)["params"]
    random = np.random.default_rng(0)
    return {
        **{f"input{index}": np.asarray(x) for index, x in enumerate(inputs)},
        **{
            name: random.normal(1 if name.endswith("scale") else 0, 0.05, x.shape).astype("f4")
            for name, x in traverse_util.flatten_dict(weights, sep=".").items()
        },
        "labels": labels[kept],
        "study": np.array(study),
        "seeds": np.array(seeds),
        "batch": np.array(trial.settings.train.batch_size),
    }


def _views(task: Task) -> tuple[np.ndarray, ...]:
    return tuple(x for name, x in task.items() if name.startswith("input"))


def logits(task: Task, network: Network) -> np.ndarray:
    weights = traverse_util.unflatten_dict({k: x for k, x in task.items() if "." in k}, sep=".")
    inputs = [x[:32] for x in _views(task)]
    train = any("BatchNorm" in name for name in task)  # the task has no running statistics
    keys = {"dropout": jax.random.key(0)}
    apply = functools.partial(network.apply, train=train, rngs=keys, mutable="batch_stats")
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(apply)({"params": weights}, inputs)[0].logits[:, 0])


def train(task: Task, share: Share) -> Entry:
    precision = {"train.precision": str(task.get("precision", "float32"))}
    trial, labels = first_trial(str(task["study"]), "simulated", **precision), task["labels"]
    recipe, count = trial.learner.recipe, int(task["seeds"])
    inputs = Inputs(_views(task), np.ones(task["input0"].shape[:2], bool))
    seeds = Seeds(count, fit.group_size(trial), trial.work(count))
    sources = seeds.share(Sources(Source(Prepared(inputs), labels, 0 * labels)))
    members = seeds.scatter(stacked([trial.member(seed) for seed in range(count)]))
    states = seeds.map(seeds.program(step.initialise, recipe), members)
    program = seeds.program(step.train_epoch, recipe, may_spread=True)

    def epoch() -> None:
        current = [(state, member.hyper) for state, member in zip(states, members, strict=True)]
        stepped = seeds.map(program, current, sources, np.int32(0))
        states[:] = [state for state, _ in jax.block_until_ready(stepped)]

    return logits(task, trial.network), epoch


def denoise(task: Task, share: Share) -> Entry:
    windows = task["windows"]
    answer = gearjax.hankel_denoise(windows[:32], rank=80)
    return np.asarray(answer), lambda: np.asarray(gearjax.hankel_denoise(windows, rank=80))


def images(task: Task, share: Share) -> Entry:
    windows = task["windows"]
    answer = signal.stft_image(windows[:32])
    return np.asarray(answer), lambda: np.asarray(signal.stft_image(windows))


def wavelet_images(task: Task, share: Share) -> Entry:
    windows = task["windows"]
    answer = signal.scalogram(windows[:32], scales=SCALES)
    return np.asarray(answer), lambda: np.asarray(signal.scalogram(windows, scales=SCALES))


def tracked_windows(task: Task, share: Share) -> Entry:
    windows = task["windows"]
    speeds = np.tile(RUN_UP.astype("f4"), (len(windows), 1))
    answer = signal.order_track(np.sin(np.arange(1024) / 9), RUN_UP)[0][None, 8:-8]
    return np.asarray(answer), lambda: np.asarray(signal.order_track(windows, speeds)[0])

"""Every config key, with its default and the values it may take."""

import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gearjax import limits
from gearjax.errors import InputError, suggest

Settings = dict[str, Any]  # by dotted key, checked, and plain enough for JSON

DATASETS = {
    "simulated": "gearjax.datasets.simulated:simulated",
    "cwru48": "gearjax.datasets.cwru:cwru48",
    "cwru12": "gearjax.datasets.cwru:cwru12",
    "phm09": "gearjax.datasets.phm09:phm09",
    "phm09_helical": "gearjax.datasets.phm09:phm09_helical",
    "seu": "gearjax.datasets.seu:seu",
    "folder": "gearjax.datasets.folder:folder",
}
VIEWS = (
    "waveform",
    "spectrogram",
    "spectrum_image",
    "spectrum",
    "envelope_spectrum",
    "welch",
    "spectral_shape",
    "wavelet_packets",
    "band_energies",
)
PROTOCOLS = ("clean", "unseen_condition", "few_shot", "unseen_size", "supported")


class Rule(NamedTuple):
    wanted: str  # completes "must be ..."
    accepts: Callable[[Any], bool]
    many: bool = False  # a list of such values


def _whole(low: int, high: int) -> Rule:
    return Rule(
        f"a whole number from {low} to {high}", lambda x: type(x) is int and low <= x <= high
    )


def _number(wanted: str, accepts: Callable[[float], bool] = lambda x: True) -> Rule:
    return Rule(wanted, lambda x: type(x) in (int, float) and math.isfinite(x) and accepts(x))


def _one_of(*choices: Any) -> Rule:
    return Rule(
        " or ".join(map(str, choices)),
        lambda x: any(x == y and type(x) is type(y) for y in choices),
    )


def _either(*rules: Rule) -> Rule:
    return Rule(", or ".join(x.wanted for x in rules), lambda x: any(r.accepts(x) for r in rules))


def _optional(rule: Rule) -> Rule:
    return _either(rule, _one_of(None))


def _list_of(rule: Rule) -> Rule:
    return rule._replace(many=True)


TEXT = Rule("text", lambda x: isinstance(x, str))
_PATH = Rule('your own "module:name"', lambda x: isinstance(x, str) and ":" in x.strip(":"))
_MODULE = Rule(
    'dict(target="module:Class", **arguments)',
    lambda x: isinstance(x, dict) and _PATH.accepts(x.get("target")),
)
_POSITIVE = _number("a number above 0", lambda x: x > 0)
_NOT_NEGATIVE = _number("a number from 0 up", lambda x: x >= 0)
_BELOW_ONE = _number("a number from 0 to below 1", lambda x: 0 <= x < 1)
_CHANCE = _number("a number from 0 to 1", lambda x: 0 <= x <= 1)
_DECIBELS = _number("decibels from -60 to 100", lambda x: -60 <= x <= 100)
_COUNT = _whole(1, 10**7)
_WINDOW = _whole(limits.MIN_WINDOW, limits.MAX_WINDOW)
_SENSORS = _list_of(Rule("names, or positions from 0", lambda x: type(x) in (str, int)))

SCHEMA: dict[str, tuple[Any, Rule]] = {
    "name": ("study", TEXT),
    "seeds": (10, _whole(1, limits.MAX_SEEDS)),
    "reference": ("", TEXT),
    "variants": (
        {},
        Rule(
            "a dict of name: {key: value}",
            lambda x: isinstance(x, dict) and all(isinstance(y, dict) for y in x.values()),
        ),
    ),
    "data.dataset": ("simulated", _either(_one_of(*DATASETS, "arrays"), _PATH)),
    "data.root": (None, _optional(TEXT)),
    "data.sensors": ((), _SENSORS),
    "data.min_sensors": (1, _whole(1, 64)),
    "data.loads": ((), _list_of(_either(TEXT, _NOT_NEGATIVE))),
    "data.speeds": ((), _list_of(_POSITIVE)),
    "data.sample_rate": (None, _optional(_POSITIVE)),
    "data.resample_to": (None, _optional(_POSITIVE)),
    "data.window": (2048, _WINDOW),
    "data.split": ("disjoint", _one_of("disjoint", "random")),
    "data.shares": ((0.6, 0.2, 0.2), _list_of(_POSITIVE)),
    "data.windows_per_class": (None, _optional(_COUNT)),
    "data.train_windows": (None, _optional(_COUNT)),
    "data.seed": (0, _whole(0, 2**31 - 1)),
    "denoise.rank": ("off", _either(_whole(1, limits.MAX_RANK), _one_of("auto", "off"))),
    "model.sensors": ((), _SENSORS),
    "model.crop": (None, _optional(_WINDOW)),
    "model.views": (("waveform",), _list_of(_either(_one_of(*VIEWS), _PATH))),
    "model.encoder": (None, _list_of(_optional(_MODULE))),
    "model.fusion_level": ("feature", _one_of("data", "feature", "decision")),
    "model.temporal": (None, _optional(_MODULE)),
    "model.dropout": (0.0, _BELOW_ONE),
    "model.hidden": (0, _whole(0, 2**14)),
    "model.activation": ("relu", _one_of("relu", "tanh", "gelu")),
    "model.classifier": ("softmax", _one_of("softmax", "svc")),
    "svc.c": (0.75, _POSITIVE),
    "svc.gamma": (0.14, _either(_POSITIVE, _one_of("scale"))),
    "train.epochs": (50, _whole(1, 10**5)),
    "train.batch_size": (32, _whole(1, 2**16)),
    "train.learning_rate": (1e-3, _POSITIVE),
    "train.decay": (0.0, _NOT_NEGATIVE),
    "train.schedule": ("constant", _one_of("constant", "cosine")),
    "train.weight_decay": (0.0, _NOT_NEGATIVE),
    "train.label_smoothing": (0.0, _BELOW_ONE),
    "train.loss": ("cross_entropy", _one_of("cross_entropy", "cosine")),
    "train.min_epoch_windows": (0, _whole(0, 10**7)),
    "train.seed_group": (None, _optional(_whole(1, limits.MAX_SEEDS))),
    "augment.crop": (False, _one_of(False, True)),
    "augment.stretch": (0.0, _BELOW_ONE),
    "augment.gain_db": (0.0, _number("decibels from 0 to 60", lambda x: 0 <= x <= 60)),
    "augment.noise": (0.0, _CHANCE),
    "augment.snr_db": ((-6, 20), _list_of(_DECIBELS)),
    "augment.drop_sensor": (0.0, _CHANCE),
    "test.protocols": (("clean",), _list_of(_one_of(*PROTOCOLS))),
    "test.snr_db": ((), _list_of(_DECIBELS)),
    "test.held_out": (None, _optional(_either(TEXT, _number("a number")))),
    "test.shots": (5, _COUNT),
}


def rule_for(key: str) -> Rule:
    if key not in SCHEMA:
        raise InputError(f"There is no config key {key}. {suggest(key, SCHEMA)}")
    return SCHEMA[key][1]


def checked(values: Mapping[str, Any]) -> Settings:
    """Complete settings from those given by dotted key. Refuses what cannot work."""
    settings: Settings = {key: default for key, (default, _) in SCHEMA.items()} | dict(values)
    for key, value in settings.items():
        rule, value = rule_for(key), _plain(value)
        items = value if rule.many and isinstance(value, list) else [value]
        if key in ("model.encoder", "model.temporal"):
            items = [dict(target=x) if isinstance(x, str) else x for x in items]
        if key == "denoise.rank" and not value:
            items = ["off"]
        for item in items:
            if not rule.accepts(item):
                raise InputError(f"{key} is {item!r}, but must be {rule.wanted}.")
        settings[key] = items if rule.many else items[0]
    if settings["data.root"]:
        settings["data.root"] = os.path.abspath(os.path.expanduser(settings["data.root"]))
    return settings


def check_together(settings: Settings) -> None:
    """Refuses values that are each possible, but not with one another."""
    length, rank = model_length(settings), settings["denoise.rank"]
    views, shares = settings["model.views"], settings["data.shares"]
    protocols = set(settings["test.protocols"])
    if len(shares) != 3 or not math.isclose(sum(shares), 1):
        raise InputError(
            f"data.shares is {shares}, but must be three shares (training, validation, test) "
            "that sum to 1."
        )
    if isinstance(rank, int) and rank > length // 2:
        raise InputError(
            f"denoise.rank is {rank}, but windows of {length} samples have only {length // 2} "
            "singular values. Lower it, or raise data.window."
        )
    longest = limits.MAX_AUTO_RANK_WINDOW if rank == "auto" else limits.MAX_DENOISED_WINDOW
    if rank != "off" and length > longest:
        raise InputError(
            f"denoise.rank={rank} is limited to windows of {longest} samples, not {length}. "
            "Lower data.window, or set denoise.rank=off."
        )
    if settings["model.fusion_level"] == "data" and len(views) > 1:
        raise InputError(
            "model.fusion_level=data stacks inputs as channels, but the views "
            f"{' and '.join(views)} "
            "have different shapes and cannot be stacked. Use feature or decision."
        )
    if not views or len(settings["model.encoder"]) not in (1, len(views)):
        raise InputError(
            "model.views must name at least one view, and model.encoder must be one encoder or "
            "one for each view."
        )
    if len(settings["augment.snr_db"]) != 2:
        raise InputError("augment.snr_db must be the lowest and the highest SNR.")
    if not protocols or (settings["test.snr_db"] and not protocols & {"clean", "supported"}):
        raise InputError("test.protocols must name a test, and include clean for test.snr_db.")
    if settings["data.split"] == "random" and protocols != {"clean"}:
        raise InputError(
            "data.split=random is for the clean test only. Set test.protocols=clean, or leave "
            "the split at its default."
        )


def model_length(settings: Settings) -> int:
    """Samples of each window that the model takes."""
    return min(settings["data.window"], settings["model.crop"] or limits.MAX_WINDOW)


def section(settings: Settings, name: str) -> dict[str, Any]:
    """The values under `name`, by their last word."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): x for key, x in settings.items() if key.startswith(prefix)}


def _plain(value: Any) -> Any:
    """Tuples, paths and NumPy's types as JSON would hold them."""
    if hasattr(value, "items"):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | numbers.Real):
        return value
    raise InputError(f'A config holds plain data, not {value!r}. Name code as "module:name".')

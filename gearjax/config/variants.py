"""A study's variants: sweeping values, typing changes, and checking keys against each other."""

import itertools
import logging
import math
from collections.abc import Mapping
from typing import Any

from gearjax.config import dotted
from gearjax.config.sections import METHOD_KEYS, PROTOCOLS, RULES, ModelSection, Settings
from gearjax.errors import InputError
from gearjax.runtime import limits


def sweep(
    grid: Mapping[str, Any], draws: int | None = None, seed: int = 0
) -> dict[str, dict[str, Any]]:
    """Variants for `config.variants`: one for each combination of values, or so many at random.

    Args:
        grid: each key's values. With `draws`, they may also be one of SciPy's distributions, such
            as `scipy.stats.loguniform(1e-4, 1e-2)`.
        draws: how many to draw; equal ones count once. More draws begin with the same variants.
        seed: of the draws.
    """
    if draws is None and (ranges := [key for key, x in grid.items() if hasattr(x, "rvs")]):
        raise InputError(f"The sweep has a range for {ranges[0]}. Give it draws=, such as 20.")
    if draws is not None and not (isinstance(draws, int) and draws > 0):
        raise InputError(f"The sweep's draws is {draws!r}, but must be a whole number above 0.")
    variants: dict[str, dict[str, Any]] = {}
    for values in _drawn(grid, draws, seed) if draws else itertools.product(*grid.values()):
        changes = dict(zip(grid, values, strict=True))
        name = " ".join(
            f"{key.partition('.')[2] or key}={getattr(value, '__name__', value)}"
            for key, value in changes.items()
        )
        if variants.setdefault(name, changes) != changes:
            raise InputError(f"Two values of the sweep are named {name}. Give each its own name.")
    return variants


def _drawn(grid: Mapping[str, Any], draws: int, seed: int) -> list[list[Any]]:
    import numpy as np  # imported late, so that --help does not wait for it

    random = np.random.RandomState(seed)  # NumPy promises never to change its stream

    def one(values: Any) -> Any:
        if not hasattr(values, "rvs"):
            return values[random.randint(len(values))]
        value = np.asarray(values.rvs(random_state=random)).item()
        # Three digits keep the variant's name short, and hide a processor's rounding.
        return float(f"{value:.3g}") if isinstance(value, float) else value

    return [[one(values) for values in grid.values()] for _ in range(draws)]


def override(config: Any, typed: Mapping[str, str]) -> Settings:
    """The config's settings, changed by values as a user types them."""
    study = dotted.checked(config)
    for key, text in typed.items():
        if key == "data.dataset":
            raise InputError(
                f"Choose the dataset after the config's name: --config STUDY.py:{text}"
            )
        study = dotted.changed(study, {key: dotted.parse(key, text)})
        owner = key if key in dotted.FIELDS else key.rpartition(".")[0]
        own = [name for name, changes in study.variants.items() if {key, owner} & changes.keys()]
        if own and len(own) == len(study.variants):
            raise InputError(
                f"Every variant of this study sets {owner} itself. Change it in the config file."
            )
        if own:
            logging.getLogger(__name__).warning(
                "These variants keep their own %s: %s", owner, ", ".join(own)
            )
    return study


def resolve(study: Settings) -> dict[str, Settings]:
    """Each variant's complete, checked settings. A study that lists none is its own variant."""
    resolved = {}
    for name, changes in (study.variants or {study.name: {}}).items():
        try:
            resolved[name] = dotted.changed(study, {"variants": {}} | changes)
            _check_together(resolved[name])
        except InputError as error:
            raise InputError(
                f"Variant {name}: {error}" if study.variants else error
            ) from error.__cause__
    return resolved


def _check_together(settings: Settings) -> None:
    """Refuses values that are each possible, but not with one another."""
    data, model, test = settings.data, settings.model, settings.test
    length, rank = settings.length, settings.denoise.rank
    protocols = set(test.fold_protocols)
    if len(data.shares) != 3 or not math.isclose(sum(data.shares), 1):
        raise InputError(
            f"data.shares is {list(data.shares)}, but must be three shares (training, validation, "
            "test) that sum to 1."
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
    if model.fusion_level == "data" and len(model.views) > 1 and not model.branches:
        raise InputError(
            "model.fusion_level=data stacks inputs as channels, but the views "
            f"{' and '.join(x.name for x in model.views)} have different shapes and cannot be "
            "stacked. Use feature or decision."
        )
    _check_fusion(model)
    if model.last_layer == "discriminant" and (
        model.init_from or model.init_variant or settings.train.freeze
    ):
        raise InputError(
            "model.last_layer=discriminant is solved in one go, so it has no weights to start from "
            "or to freeze. Set model.last_layer=dense."
        )
    if model.last_layer == "discriminant" and isinstance(settings.train.class_weight, tuple):
        raise InputError(
            "model.last_layer=discriminant always weighs the classes equally. Leave "
            "train.class_weight out, or set model.last_layer=dense."
        )
    for key, values in settings.tune.grid.items():
        if not (key.startswith(METHOD_KEYS) and values):
            raise InputError(
                f"tune.grid has {key} with {len(values)} values. It takes values for the keys of "
                "the model and its training. Try other keys as variants."
            )
    if not model.views or len(model.encoder) not in (1, len(model.views)):
        raise InputError(
            "model.views must name at least one view, and model.encoder must be one encoder or "
            "one for each view."
        )
    if len(settings.augment.snr_db) != 2:
        raise InputError("augment.snr_db must be the lowest and the highest SNR.")
    if any(x.arguments for x in test.protocols if x.name in PROTOCOLS):
        raise InputError("A built-in protocol takes no arguments. Use test.held_out or test.shots.")
    if not protocols or (test.snr_db and not protocols & {"clean", "supported"}):
        raise InputError("test.protocols must name a test, and include clean for test.snr_db.")
    if data.folds and (data.split == "random" or not protocols & {"clean", "supported"}):
        raise InputError(
            "data.folds cross-validates the clean test, with no shared sample. Include clean in "
            "test.protocols, and leave data.split at its default."
        )
    if data.split == "random" and protocols != {"clean"}:
        raise InputError(
            "data.split=random is for the clean test only. Set test.protocols=clean, or leave "
            "the split at its default."
        )


def _check_fusion(model: ModelSection) -> None:
    name = model.fusion.name
    level = "decision" if name in RULES else "feature"
    joins_any = name not in RULES and model.fusion_level == "decision"
    if name != "concatenate" and model.fusion_level != level and not (model.branches or joins_any):
        raise InputError(
            f"model.fusion={name} joins {level}s, but model.fusion_level is "
            f"{model.fusion_level}. Set it to {level}."
        )
    if name in RULES and model.fusion.arguments:
        raise InputError(f"model.fusion={name} takes no arguments. Leave them out.")
    if name in RULES and name != "mean" and model.classifier.name != "softmax":
        raise InputError(
            f"model.fusion={name} joins probabilities, and {model.classifier.name} may give none. "
            "Set model.classifier=softmax, or model.fusion=mean."
        )

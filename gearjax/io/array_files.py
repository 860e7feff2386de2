"""Reads files of named variables: MATLAB's and NumPy's."""

import itertools
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gearjax.config.sections import ReadOptions
from gearjax.data.recording import Channels
from gearjax.data.transfer import HEALTHY_NAMES
from gearjax.errors import InputError
from gearjax.io import column_roles, cwru_files, examples, names
from gearjax.io.column import SHORTEST, Column, as_text, is_signal
from gearjax.io.examples import Arrays

# A matrix with more sensors than this may hold examples instead, so the user must say which.
_USUAL_AS_ROWS, _USUAL_AS_COLUMNS = 8, 16


def matlab(path: Path, options: ReadOptions) -> list[Channels]:
    variables = load(path)
    own, strays = cwru_files.renamed(path, variables)
    return recordings(str(path), own, options, strays, cwru_files.rates(path, variables))


def numpy(path: Path, options: ReadOptions) -> list[Channels]:
    return recordings(str(path), load(path), options, {})


def load(path: Path) -> dict[str, Any]:
    """The variables of a MAT, NPZ or NPY file, by name."""
    if path.suffix.lower() != ".mat":
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {x: loaded[x] for x in loaded.dtype.names or ()} or {"": loaded}
        with loaded:
            return dict(loaded)

    from pymatreader import read_mat
    from scipy.io.matlab import matfile_version

    # These warnings add nothing: a variable that cannot be imported is reported later as left out,
    # and if a name is stored twice, the last one counts, as it does in MATLAB.
    warnings.filterwarnings("ignore", "Duplicate variable name|Complex objects|pymatreader cannot")
    variables = {name: x for name, x in read_mat(str(path)).items() if not name.startswith("__")}
    # The variables of a version 7.3 file come in an order that changes from run to run: sort them.
    return _in_order(variables) if matfile_version(path)[0] == 2 else variables


def _in_order(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _in_order(value[name]) for name in sorted(value)}
    return [_in_order(x) for x in value] if isinstance(value, list) else value


def recordings(
    source: str,
    variables: Mapping[str, Any],
    options: ReadOptions,
    left_out: Mapping[str, str],
    default_rates: tuple[float, ...] = (),
) -> list[Channels]:
    """The variables as one recording, or as one for each example, cell or labelled struct."""
    leaves = dict(_leaves(variables))

    def read(own: Arrays, options: ReadOptions) -> list[Channels]:
        columns, rest = _columns(source, own, default_rates)
        doubt = _possible_examples(own) if options.layout == "auto" else ""
        return column_roles.recordings(source, columns, options, {**rest, **left_out}, doubt)

    several = _cells(leaves) or _labelled_structs(leaves)
    sets, others = ([], {}) if several else examples.find(source, leaves, options)
    if sets:
        plain = options.model_copy(update=dict(layout="sensors", label_column=None))
        each = (
            examples.recordings(source, x, others, lambda own: read(own, plain)[0]) for x in sets
        )
        return list(itertools.chain(*each))
    parts, given = {}, options.label_column
    for part, own in (several or {"": leaves}).items():
        labels = [x for name, x in own.items() if x.size == 1 and _is_label(name, given)]
        label = as_text(labels[0].item()) if part and len(labels) == 1 else ""
        found = read(
            own, options.model_copy(update=dict(label_column="auto")) if label else options
        )
        parts[part] = [replace(x, label=x.label or label, is_example=bool(part)) for x in found]
    return column_roles.as_parts(parts)


def _possible_examples(leaves: Arrays) -> str:
    """Why the signals may be separate examples, not sensors; empty if nothing suggests that."""
    longest = max(max(x.shape) for x in leaves.values() if is_signal(x))
    signals = {name: x for name, x in leaves.items() if is_signal(x) and longest in x.shape}
    for name, x in signals.items():
        if x.size / longest > (_USUAL_AS_COLUMNS if len(x) == longest else _USUAL_AS_ROWS):
            return examples.unclear_shape(name, x)
    separate = [x for x in signals if names.says(x, "example") or x.casefold() in HEALTHY_NAMES]
    if separate and len(signals) > 1:
        return f"the name {separate[0]} suggests separate recordings. {examples.LAYOUT_FIX}"
    return ""


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Every array within nested structs and cells, with a path such as `runs{2}.vib`."""
    if isinstance(value, Mapping):
        for key, item in (_named_channels(value) or value).items():
            yield from _leaves(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list) and not all(np.isscalar(item) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{name}{{{index + 1}}}")
    else:
        yield name, np.squeeze(np.asarray(value))


def _named_channels(struct: Mapping[str, Any]) -> dict[str, Any]:
    """A struct array as channels by name, if each element has a name and one signal; else {}."""
    field = next((key for key in struct if key.lower() in ("name", "channel")), None)
    if field is None or any(map(_is_label, struct)) or not isinstance(struct[field], list):
        return {}
    count = len(struct[field])
    if not all(isinstance(x, list | np.ndarray) and len(x) == count for x in struct.values()):
        return {}
    signals = [
        key
        for key, items in struct.items()
        if any(isinstance(x, np.ndarray) and is_signal(x) for x in items)
    ]
    titles = [x if isinstance(x, str) else "" for x in struct[field]]
    if len(signals) != 1 or (any(titles) and len(set(titles)) < count):
        return {}
    channels = {}
    for index, title in enumerate(titles):
        own = {key: x[index] for key, x in struct.items() if names.says(key, "rate", "step")}
        title = title.replace(".", "_") or f"{signals[0]}_{index}"
        channels[title] = {title: struct[signals[0]][index], **own}
    return channels


def _cells(leaves: Arrays) -> dict[str, Arrays]:
    """For each MATLAB cell that holds a signal, its arrays and those that lie outside all cells."""
    places = {name: "".join(re.findall(r"\{\d+\}", name)) for name in leaves}
    found = list(dict.fromkeys(places[x] for x in leaves if places[x] and is_signal(leaves[x])))
    if not found:
        return {}
    # If a far longer signal lies outside the cells, that is the recording.
    longest = max(x.size for name, x in leaves.items() if places[name])
    if any(x.size > 4 * longest for name, x in leaves.items() if not places[name]):
        return {}
    parts = {}
    for index, place in enumerate(found):
        own = {}
        for name, array in leaves.items():
            if places[name] and place.startswith(places[name]):
                own[re.sub(r"\{\d+\}", "", name)] = array
            elif not places[name]:
                own[name] = array[index] if array.shape == (len(found),) else array
        parts[f"cell {','.join(re.findall(r'[0-9]+', place))}"] = own
    return parts


def _labelled_structs(leaves: Arrays) -> dict[str, Arrays]:
    """The arrays of each struct, if several structs each have a signal and a label."""
    owners = {name: name.rpartition(".")[0] for name in leaves}
    found = dict.fromkeys(owners[name] for name, x in leaves.items() if is_signal(x))
    labelled = {owners[name] for name, x in leaves.items() if x.size == 1 and _is_label(name)}
    if len(found) < 2 or "" in found or not labelled.issuperset(found):
        return {}
    return {
        owner: {x: leaves[x] for x in leaves if owners[x] == owner or owners[x] not in found}
        for owner in found
    }


def _is_label(name: str, given: str | int | None = "auto") -> bool:
    leaf = name.rpartition(".")[2]
    return names.says(leaf, "label") if given == "auto" else leaf == given


def _columns(
    source: str, leaves: Arrays, default_rates: tuple[float, ...]
) -> tuple[list[Column], dict[str, str]]:
    """Vectors and matrices are columns; everything else is left out, with the reason."""
    signals = [name for name, x in leaves.items() if is_signal(x)]
    if not signals:
        raise InputError(f"{source} holds no array of real numbers. Save the samples as one.")
    short = [name.rpartition(".")[2] for name, x in leaves.items() if x.dtype.kind in "iuf"]
    columns, left_out = [], {}
    for path, array in leaves.items():
        leaf = path.rpartition(".")[2]
        name = leaf if short.count(leaf) <= 1 else path
        if path in signals:
            rates = _rates(path, leaves, signals) or default_rates
            columns += [
                Column(x, y[0], rates=rates)
                for x, y in examples.by_sensor(source, name, array[None])
            ]
        elif array.ndim == 1 and len(array) >= SHORTEST and array.dtype.kind in "UMmb":
            timed = array.dtype.kind in "Mm"
            columns.append(Column(name, array if timed else array.astype(object)))
        elif array.dtype.kind not in "iuf":
            left_out[name] = "text" if array.dtype.kind in "US" else "not real numbers"
        elif array.size == 1:
            left_out[name] = f"a setting ({as_text(array.item())})"
        else:
            left_out[name] = "holds only a few values" if array.size else "empty"
    return columns, left_out


def _rates(signal: str, leaves: Arrays, signals: list[str]) -> tuple[float, ...]:
    """A signal's rates in Hz, from the scalars whose names are most like its own."""
    ranked: dict[tuple[bool, int, bool], list[float]] = {}
    for path, array in leaves.items():
        if array.ndim or array.dtype.kind not in "iufU":
            continue
        leaf, written = path.rpartition(".")[2], as_text(array.item())
        if not re.fullmatch(r"\d+(\.\d+)?(e[-+]?\d+)?", written):
            continue
        bare = leaf.lower() == "rate" and float(written) >= names.SLOWEST
        rate = float(written) if bare else names.stated_rate(leaf, float(written))
        nearness = _nearness(path, signal)
        if rate and nearness == max(_nearness(path, x) for x in signals):
            ranked.setdefault((not bare, nearness, names.says(leaf, "rate")), []).append(rate)
    return tuple(ranked[max(ranked)]) if ranked else ()


def _nearness(setting: str, signal: str) -> int:
    """How many words two names share, as `vib.fs` and `fs_vib` do with `vib.x`."""
    own = {x for x in names.words(setting) if not re.match("samp|rate|freq|time", x)}
    return len(own & set(names.words(signal)))

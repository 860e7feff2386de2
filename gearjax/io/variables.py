"""Files of named variables: MATLAB's and NumPy's."""

import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gearjax.data.recording import Channels
from gearjax.errors import InputError
from gearjax.io import conventions, names, sorting
from gearjax.io.column import SHORTEST, Column

_MOST_SENSORS = 64
_Leaves = dict[str, np.ndarray]  # by dotted name


def matlab(path: Path) -> list[Channels]:
    from pymatreader import read_mat
    from scipy.io.matlab import matfile_version

    # What cannot be imported is reported as left out; of a name stored twice, MATLAB too
    # takes the last.
    warnings.filterwarnings("ignore", "Duplicate variable name|Complex objects|pymatreader cannot")
    variables = {name: x for name, x in read_mat(str(path)).items() if not name.startswith("__")}
    if matfile_version(path)[0] == 2:  # v7.3 comes back in an order that changes from run to run
        variables = _in_order(variables)
    return _recordings(
        str(path), *conventions.renamed(path, variables), conventions.rates(path, variables)
    )


def numpy(path: Path) -> list[Channels]:
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        fields = loaded.dtype.names
        return _recordings(
            str(path), {x: loaded[x] for x in fields} if fields else {"": loaded}, {}
        )
    with loaded:
        return _recordings(str(path), dict(loaded), {})


def _in_order(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _in_order(value[name]) for name in sorted(value)}
    return [_in_order(x) for x in value] if isinstance(value, list) else value


def _recordings(
    source: str,
    variables: Mapping[str, Any],
    left_out: Mapping[str, str],
    default_rates: tuple[float, ...] = (),
) -> list[Channels]:
    """One recording, or one for each cell, element of a struct array, or labelled row."""
    leaves = dict(_leaves(variables))
    parts = {}
    several = _labelled_rows(leaves) or _cells(leaves) or _labelled_structs(leaves)
    for part, own in (several or {"": leaves}).items():
        columns, rest = _columns(source, own, default_rates)
        found = sorting.recordings(source, columns, {**rest, **left_out})
        labels = [x for name, x in own.items() if x.size == 1 and _is_label(name)]
        label = _text(labels[0]) if part and len(labels) == 1 else ""
        parts[part] = [replace(x, label=x.label or label) for x in found]
    return sorting.as_parts(parts)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The arrays within structs and cells. A cell's place is written as in `runs{2}`."""
    if isinstance(value, Mapping):
        for key, item in (_named_channels(value) or value).items():
            yield from _leaves(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list) and not all(np.isscalar(item) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{name}{{{index + 1}}}")
    else:
        yield name, np.squeeze(np.asarray(value))


def _named_channels(struct: Mapping[str, Any]) -> dict[str, Any]:
    """A struct array whose elements each have a name and one signal lists channels."""
    field = next((key for key in struct if key.lower() in ("name", "channel")), None)
    if field is None or any(map(_is_label, struct)) or not isinstance(struct[field], list):
        return {}
    count = len(struct[field])
    if not all(isinstance(x, list | np.ndarray) and len(x) == count for x in struct.values()):
        return {}
    signals = [
        key
        for key, items in struct.items()
        if any(isinstance(x, np.ndarray) and _is_signal(x) for x in items)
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


def _cells(leaves: _Leaves) -> dict[str, _Leaves]:
    """Each place in the cells that hold signals, with what all of them share."""
    places = {name: "".join(re.findall(r"\{\d+\}", name)) for name in leaves}
    found = list(dict.fromkeys(places[x] for x in leaves if places[x] and _is_signal(leaves[x])))
    if not found:
        return {}
    # A lone signal outside the cells may be their time; a cell beside a longer one is a detail.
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


def _labelled_structs(leaves: _Leaves) -> dict[str, _Leaves]:
    """Structs side by side, each with a signal and a label of its own."""
    owners = {name: name.rpartition(".")[0] for name in leaves}
    found = dict.fromkeys(owners[name] for name, x in leaves.items() if _is_signal(x))
    labelled = {owners[name] for name, x in leaves.items() if x.size == 1 and _is_label(name)}
    if len(found) < 2 or "" in found or not labelled.issuperset(found):
        return {}
    return {
        owner: {x: leaves[x] for x in leaves if owners[x] == owner or owners[x] not in found}
        for owner in found
    }


def _labelled_rows(leaves: _Leaves) -> dict[str, _Leaves]:
    """Examples along an array's first axis, where a vector beside it labels each."""
    for key, labels in leaves.items():
        if labels.ndim != 1 or not (_is_label(key) or key.lower() == "y"):
            continue
        if labels.dtype.kind not in "iuf" and len(set(labels.tolist())) == len(labels):
            continue  # these may name the sensors
        rows = {
            name: x
            for name, x in leaves.items()
            if x.ndim > 1 and len(x) == len(labels) and x[0].size > min(len(x), _MOST_SENSORS)
        }
        if rows:
            shared = {name: x for name, x in leaves.items() if name != key and name not in rows}
            return {
                f"row {i + 1}": {name: x[i] for name, x in rows.items()}
                | {"label": np.asarray(labels[i])}
                | {name: x for name, x in shared.items() if x.shape != labels.shape}
                for i in range(len(labels))
            }
    return {}


def _is_label(name: str) -> bool:
    return names.says(name.rpartition(".")[2], "label")


def _is_signal(array: np.ndarray) -> bool:
    return array.dtype.kind in "iuf" and max(array.shape, default=0) >= SHORTEST


def _text(scalar: np.ndarray) -> str:
    return f"{scalar.item():.15g}" if scalar.dtype.kind in "iuf" else str(scalar.item()).strip()


def _columns(
    source: str, leaves: _Leaves, default_rates: tuple[float, ...]
) -> tuple[list[Column], dict[str, str]]:
    """Vectors and matrices are columns; everything else is left out, with the reason."""
    signals = [name for name, x in leaves.items() if _is_signal(x)]
    if not signals:
        raise InputError(f"{source} holds no array of real numbers. Save the samples as one.")
    short = [name.rpartition(".")[2] for name, x in leaves.items() if x.dtype.kind in "iuf"]
    columns, left_out = [], {}
    for path, array in leaves.items():
        leaf = path.rpartition(".")[2]
        name = leaf if short.count(leaf) <= 1 else path
        if path in signals:
            rates = _rates(path, leaves, signals) or default_rates
            columns += [replace(x, rates=rates) for x in _vectors(source, name, array)]
        elif array.ndim == 1 and len(array) >= SHORTEST and array.dtype.kind in "UMmb":
            timed = array.dtype.kind in "Mm"
            columns.append(Column(name, array if timed else array.astype(object)))
        elif array.dtype.kind not in "iuf":
            left_out[name] = "text" if array.dtype.kind in "US" else "not real numbers"
        elif array.size == 1:
            left_out[name] = f"a setting ({_text(array)})"
        else:
            left_out[name] = "holds only a few values" if array.size else "empty"
    return columns, left_out


def _vectors(source: str, name: str, array: np.ndarray) -> list[Column]:
    if array.ndim == 1:
        return [Column(name, array)]
    if array.ndim > 2 or min(array.shape) > _MOST_SENSORS:
        raise InputError(
            f"{source}: {name or 'the array'} has shape {array.shape}. Save one recording a file, "
            f"as (time, sensors) with up to {_MOST_SENSORS} sensors; or, if it holds one example "
            "a row, save a vector `labels` beside it."
        )
    rows = array.T if len(array) > array.shape[1] else array
    return [Column(name and f"{name}_{i}", row) for i, row in enumerate(rows)]


def _rates(signal: str, leaves: _Leaves, signals: list[str]) -> tuple[float, ...]:
    """Hz, from the scalars nearest to the signal. A bare `rate` is the last resort."""
    ranked: dict[tuple[bool, int, bool], list[float]] = {}
    for path, array in leaves.items():
        if array.ndim or array.dtype.kind not in "iufU":
            continue
        leaf, written = path.rpartition(".")[2], _text(array)
        if not re.fullmatch(r"\d+(\.\d+)?(e[-+]?\d+)?", written):
            continue
        bare = leaf.lower() == "rate" and float(written) >= names.SLOWEST
        rate = float(written) if bare else names.stated_rate(leaf, float(written))
        nearness = _nearness(path, signal)
        if rate and nearness == max(_nearness(path, x) for x in signals):  # else it is another's
            ranked.setdefault((not bare, nearness, names.says(leaf, "rate")), []).append(rate)
    return tuple(ranked[max(ranked)]) if ranked else ()


def _nearness(setting: str, signal: str) -> int:
    """How many words two names share, as `vib.fs` and `fs_vib` do with `vib.x`."""
    own = {x for x in names.words(setting) if not re.match("samp|rate|freq|time", x)}
    return len(own & set(names.words(signal)))

"""Names the data of each model for a report, since variants and runs may each have their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gearjax.config.sections import Data
from gearjax.runs import identity
from gearjax.runs.stored import StoredModel


class _DataSource(NamedTuple):
    run: int
    data: Data
    content: str  # the digest of its recordings


def of_models(runs: Sequence[Sequence[StoredModel]]) -> list[list[str]]:
    """A readable name for the data of each model of each run. Equal data gets equal names."""
    sources = [
        [_DataSource(run, x.entry.settings.data, x.entry.data) for x in models]
        for run, models in enumerate(runs)
    ]
    groups: list[list[_DataSource]] = []
    for source in dict.fromkeys(x for each in sources for x in each):
        if group := next((x for x in groups if _belongs(source, x)), None):
            group.append(source)
        else:
            groups.append([source])
    names = _names([group[0].data for group in groups])
    named = {source: name for group, name in zip(groups, names, strict=True) for source in group}
    return [[named[x] for x in each] for each in sources]


def test_set(model: StoredModel, data_name: str) -> str:
    """A digest that two models share only if they were tested on the very same windows."""
    data, card = model.entry.settings.data, model.card
    cutting = data.seed, data.split, data.shares, data.window, model.entry.fold
    tested = card.classes, card.recordings, card.sample_rate, np.array(model.tested).tolist()
    return identity.digest([data_name, cutting, tested])


def _belongs(source: _DataSource, group: list[_DataSource]) -> bool:
    """Whether it has the group's recordings, even if read with other sensors or at another rate."""
    if any(x.content == source.content for x in group):
        return True
    if any(x.data.source == source.data.source for x in group):
        return False
    has_files = source.data.dataset != "arrays"
    return any(
        _choices(x.data) == _choices(source.data) and x.data.root == source.data.root
        for x in group
        if has_files or x.run == source.run
    )


def _choices(data: Data) -> list[str]:
    return [
        data.dataset,
        f"speeds {', '.join(map(str, data.speeds))}" if data.speeds else "usual speeds",
        f"loads {', '.join(map(str, data.loads))}" if data.loads else "usual loads",
        f"seed {data.seed}",
    ]


def _names(each: list[Data]) -> list[str]:
    """Each dataset's name. Where several have one name, the settings that differ are added."""
    traits = [[*_choices(x), Path(x.root or "").name] for x in each]
    names = []
    for own in traits:
        namesakes = [x for x in traits if x[0] == own[0]]
        telling = [x for at, x in enumerate(own) if x and any(y[at] != x for y in namesakes)]
        names.append(f"{own[0]} ({'; '.join(telling)})" if telling else own[0])
    return numbered(names)


def numbered(names: Sequence[str]) -> list[str]:
    """Equal names get #1, #2 and so on."""
    return [
        f"{name} #{names[: at + 1].count(name)}" if names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]

"""Trained weights that another training starts from, and which of a network's parts they fit."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from gearjax.errors import InputError
from gearjax.training.learner import Variables

_LAST_LAYERS = ("logits", "vote")  # their outputs stand for the classes
# These are made anew if their shapes differ, since those follow from the data's size.
_DENSE_LAYERS = ("hidden", *_LAST_LAYERS)


@dataclass(frozen=True, eq=False)
class Start:
    name: str  # for messages
    digest: str  # it enters the identity of the trials that start here
    # Arrays (seeds, ...), or without that axis if all seeds share them. Shapes stand in for the
    # weights of a variant that is not trained yet.
    variables: Variables
    classes: tuple[str, ...]  # empty if they are unknown
    seen: np.ndarray  # the samples that these weights have seen, as `data.seen` records them
    trial: str = ""  # for a variant of the same study, its trial's digest
    stage: int = 0  # how many of the study's trainings must come first, one after the other
    parts: tuple[str, ...] = ()  # of the network, such as "encoder_0"; `fitted_to` chooses them
    seeds: int | None = None  # how many it has weights for; None if all share them

    def fitted_to(self, wanted: Variables, classes: tuple[str, ...]) -> "Start":
        """Chooses the parts to take, for a network with those classes and one seed's variables."""
        ours = _shapes(wanted)
        theirs = _shapes({name: self.variables.get(name, {}) for name in wanted})
        common = [path for path in ours if path in theirs]
        has_seeds = bool(common) and all(len(theirs[x]) == 1 + len(ours[x]) for x in common)
        seeds = theirs[common[0]][0] if has_seeds else None
        theirs = {path: shape[has_seeds:] for path, shape in theirs.items()}

        parts, other_classes = [], self.classes not in ((), classes)
        for part in filter(self.variables["params"].__contains__, wanted["params"]):
            misfits = [x for x in ours | theirs if x[1] == part and ours.get(x) != theirs.get(x)]
            if misfits and not part.startswith(_DENSE_LAYERS):
                there, here = (x.get(misfits[0], "missing") for x in (theirs, ours))
                raise InputError(
                    f"{self.name} does not fit this model: {'/'.join(misfits[0])} is {there} there "
                    f"and {here} here. Give the model the same {part.partition('_')[0]}."
                )
            if not (misfits or (other_classes and part.startswith(_LAST_LAYERS))):
                parts.append(part)
        if not parts:
            raise InputError(
                f"{self.name} has weights for {', '.join(self.variables['params'])}, and none of "
                f"them fits this model's {', '.join(wanted['params'])}. Give it the same parts."
            )
        return replace(self, parts=tuple(parts), seeds=seeds)

    def of_seed(self, seed: int) -> Variables:
        """The variables of the chosen parts, for one seed."""
        chosen = {
            name: {part: collection[part] for part in self.parts if part in collection}
            for name, collection in self.variables.items()
            if isinstance(collection, dict)
        }
        chosen = {name: parts for name, parts in chosen.items() if parts}
        return jax.tree.map(lambda x: x if self.seeds is None else x[seed], chosen)


def _shapes(variables: Variables) -> dict[tuple[str, ...], tuple[int, ...]]:
    """By paths such as ("params", "logits_0", "bias")."""
    return {path: np.shape(x) for path, x in flatten_dict(variables).items()}

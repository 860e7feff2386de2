"""How often `predict` is right under drift and at a new speed: python -m benchmarks.verdicts

`robust` learns from PHM09's first repeat, with each class left out in turn. It then diagnoses the
recordings of the second repeat.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import resample_poly

import gearjax
from benchmarks import output
from gearjax import Recording
from gearjax.datasets.phm09 import phm09, phm09_helical

Change = Callable[[Recording], Recording]


def noisy(recording: Recording, snr_db: float) -> Recording:
    noise = np.random.default_rng(0).standard_normal(recording.signal.shape, "f4")
    scale = recording.signal.std(1, keepdims=True) * 10 ** (-snr_db / 20)
    return replace(recording, signal=recording.signal + scale * noise)


def faster(recording: Recording, percent: int) -> Recording:
    centred = recording.signal - recording.signal.mean(1, keepdims=True)
    return replace(recording, signal=resample_poly(centred, 100, 100 + percent, axis=1))


def untold(recording: Recording) -> Recording:
    return replace(recording, speed=None, condition="")


def scores(recordings: Sequence[Recording], changes: dict[str, Change]) -> Iterator[dict]:
    """A row for each change, model and test recording."""
    config = gearjax.load_config("robust")
    config.seeds, config.test.protocols = 1, "unseen_fault"
    tested = [x for x in recordings if x.split == "test"]
    with tempfile.TemporaryDirectory() as folder:
        run = gearjax.run(config, folder, recordings=recordings, verbose=False, report=False)
        models = [gearjax.load(run, fold=entry.fold) for entry in run.entries]
        for name, change in changes.items():
            for recording in map(change, tested):
                for model in models:
                    label = model.predict(recording).label
                    if recording.label in model.classes:
                        yield dict(test=name, named=label == recording.label)
                    else:
                        yield dict(test=name, caught=label == "unknown")


def measured(recordings: Sequence[Recording], speeds: Sequence[int]) -> pd.DataFrame:
    drift: dict[str, Change] = {"clean": untold}
    drift |= {f"noise at {x} dB": partial(noisy, snr_db=x) for x in (20, 10, 0, -6)}
    drift |= {f"speed {x:+d} %": partial(faster, percent=x) for x in (1, 2, -2)}
    rows = list(scores(recordings, drift))
    for speed in speeds:
        kept = [x for x in recordings if (x.condition == f"{speed} Hz") == (x.split == "test")]
        told = {f"untrained {speed} Hz, told": replace, f"untrained {speed} Hz, untold": untold}
        rows += scores(kept, told)
    table = pd.DataFrame(rows).set_index("test").astype(float)
    return (100 * table.groupby("test", sort=False).mean()).map("{:.0f}".format)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--speeds", type=int, nargs="*", default=[40], help="to leave out, in Hz")
    parser.add_argument("--out", type=Path, default=Path("runs/verdicts.md"))
    flags = parser.parse_args()
    gearboxes = dict(spur=phm09, helical=partial(phm09_helical, loads=["low"]))
    tables = [measured(x(), flags.speeds).add_prefix(f"{name}: ") for name, x in gearboxes.items()]
    print((table := pd.concat(tables, axis=1).reset_index()).to_string(index=False))
    output.write(table, flags.out)


if __name__ == "__main__":
    main()

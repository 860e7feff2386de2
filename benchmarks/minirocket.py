"""MiniRocket on the stress tests' own splits and noise: python -m benchmarks.minirocket DATASET"""

import argparse
from pathlib import Path

import pandas as pd
from aeon.classification.convolution_based import MiniRocketClassifier

from benchmarks import ours, output
from gearjax.config import variants
from gearjax.evaluation.evaluate import perturbed
from gearjax.experiment import plan
from gearjax.runtime import devices


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.minirocket", description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/minirocket.md"))
    flags = parser.parse_args()
    study = ours.settings_of("stress", flags.dataset)
    work, rows = plan.make({"robust": variants.resolve(study)["robust"]}), []
    for entry in work.entries:
        trial = work.trials[entry.trial]
        steps, fold = trial.preprocess, trial.data.fold
        train = trial.data.denoised(steps, "train")
        deviation = trial.data.scalers(steps).deviation
        for seed in range(flags.seeds):
            model = MiniRocketClassifier(random_state=seed, n_jobs=devices.cores())
            model.fit(train / deviation, fold.train.label)
            for test, digest in entry.tests.items():
                windows = steps.centre(perturbed(trial, work.tests[entry.data, digest]))
                accuracy = model.score(windows / deviation, fold.test.label)
                rows.append(dict(test=test, seed=seed, accuracy=100 * accuracy))
    by_seed = pd.DataFrame(rows).groupby(["test", "seed"], sort=False)["accuracy"].mean()
    table = by_seed.groupby("test", sort=False).agg(["mean", "std"]).map("{:.2f}".format)
    output.write(table.reset_index(), flags.out)


if __name__ == "__main__":
    main()

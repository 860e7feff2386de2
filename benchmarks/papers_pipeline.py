"""configs/fusion.py as one would write it with NumPy, SciPy, Keras and scikit-learn.

python -m benchmarks.papers_pipeline SEEDS EPOCHS

It takes gearjax's windows, so that the scores compare. It draws nothing and saves nothing.
"""

import sys

import keras
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from benchmarks import keras_peers, scipy_peers
from gearjax.data.protocols import Protocols
from gearjax.datasets.simulated import simulated


def main(seeds: int, epochs: int) -> None:
    recordings = simulated()
    (fold,) = Protocols(recordings, 1024, (0.7, 0.2, 0.1), windows_per_class=1000).clean()
    waves = []
    for windows in (fold.train, fold.validation, fold.test):
        raw = windows.cut(recordings, 1024)[:, 0]
        waves.append(np.array([scipy_peers.svd_denoise(x - x.mean()) for x in raw], "f4"))
    waves = [x / waves[0].std() for x in waves]
    images = [scipy_peers.stft_images(x) for x in waves]
    images = [(x - images[0].mean()) / images[0].std() for x in images]
    train, validation, test = (
        [a[..., None], b[..., None]] for a, b in zip(waves, images, strict=True)
    )

    scores = []
    for seed in range(seeds):
        keras.utils.set_random_seed(seed)
        model = keras_peers.compiled(keras_peers.fusion(len(fold.classes)))
        watched = (validation, fold.validation.label)
        model.fit(train, fold.train.label, 64, epochs, verbose=0, validation_data=watched)
        features = keras.Model(model.inputs, model.get_layer("hidden_0").output)
        svc = make_pipeline(MinMaxScaler(), SVC(C=0.75, gamma=0.14))
        svc.fit(features.predict(train, 64, verbose=0), fold.train.label)
        scores.append(svc.score(features.predict(test, 64, verbose=0), fold.test.label))
    print(f"accuracy {100 * np.mean(scores):.2f} %")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

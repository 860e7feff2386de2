"""Sensors at rates of their own, side inputs, and a file for each sensor."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import InputError, Recording
from gearjax.config import dotted, variants
from gearjax.data import assembly, unlike_rates
from gearjax.experiment import plan

RATES = dict(vib=6400, amps=1600)
# The vibration tells only the first letter of a class, and the current only the second.
TONES = dict(vib=dict(a=2000, b=2600), amps=dict(x=200, y=500))
CLASSES = ["ax", "ay", "bx", "by"]
QUIET = dict(verbose=False, report=False)


def sensors(random, label, seconds=1.0):
    signals = {}
    for (name, rate), letter in zip(RATES.items(), label, strict=True):
        time = np.arange(round(seconds * rate)) / rate
        signals[name] = np.sin(2 * np.pi * TONES[name][letter] * time) + random.normal(
            0, 0.5, len(time)
        )
    return signals


def save(folder, name, signals):
    files = {sensor: folder / f"{name}_{sensor}.csv" for sensor in signals}
    for sensor, file in files.items():
        pd.DataFrame(dict(value=signals[sensor])).to_csv(file, index=False)
    return files


def study():
    config = gearjax.config.default_config("study")
    config.seeds, config.data.window = 1, 256
    config.model.views = dict(target="welch", segment=32)
    config.train.epochs, config.train.learning_rate = 10, 0.01
    return config


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("files"), np.random.default_rng(1), []
    for label, take in itertools.product(CLASSES, "123"):
        for sensor, file in save(folder, label + take, sensors(random, label)).items():
            rows.append((file.name, label, label + take, sensor, RATES[sensor]))
    manifest = pd.DataFrame(rows, columns=["file", "label", "recording", "sensor", "rate"])
    manifest.to_csv(folder / "manifest.csv", index=False)
    config = study()
    config.data.dataset, config.data.root = "folder", str(folder)
    config.variants = {"both": {}, "only_{sensor}": {}}
    return gearjax.run(config, tmp_path_factory.mktemp("run"), **QUIET)


def test_the_class_needs_both_sensors(run):
    accuracy = run.results.set_index("variant")["accuracy"]
    assert accuracy["both"] > 0.95 > 0.7 > max(accuracy["only_vib"], accuracy["only_amps"])


def test_files_arrays_and_the_exported_model_agree(run, random, tmp_path):
    model = gearjax.load(run)
    shapes = jax.export.symbolic_shape("windows, 256, 64")
    specs = {
        x: jax.ShapeDtypeStruct((shapes[0], n), "f4")
        for x, n in zip(RATES, shapes[1:], strict=True)
    }
    exported = jax.export.export(jax.jit(model.apply))(specs)
    for label in CLASSES:
        signals = sensors(random, label)
        verdict = model.predict(save(tmp_path, label, signals))
        assert verdict.label == model.predict(Recording(signals, "", RATES)).label == label
        windows = {name: x.reshape(25, -1).astype("f4") for name, x in signals.items()}
        expected = list(verdict.probabilities.values())
        np.testing.assert_allclose(exported.call(windows).mean(0), expected, atol=1e-4)


@pytest.mark.parametrize("slow", [1600, 1000])
def test_a_window_is_the_same_stretch_of_time_in_each_sensor(slow):
    waves = {
        x: np.sin(2 * np.pi * 5 * np.arange(rate) / rate)
        for x, rate in dict(a=6400, b=slow).items()
    }
    recording = Recording(waves, "x", dict(a=6400, b=slow))
    stride = recording.strides[1]
    own = unlike_rates.own_samples(recording.signal, recording.strides)[1]
    np.testing.assert_allclose(own[20:-20], recording.signal[0, ::stride][20:-20], atol=0.01)


def test_sensors_that_do_not_last_equally_long_are_refused(random):
    with pytest.raises(InputError, match=r"amps lasts 0\.5 s"):
        Recording(sensors(random, "ax") | dict(amps=np.ones(800)), "ax", RATES)


def test_trimmed_copies_are_found_and_kept_in_one_split(random):
    recordings = []
    for label in CLASSES[:2]:
        whole = sensors(random, label, 4)
        for second in range(3):  # two seconds each, of which one is shared with the next
            part = {x: whole[x][second * rate :][: 2 * rate] for x, rate in RATES.items()}
            recordings.append(Recording(part, label, RATES))
    settings = dotted.changed(dotted.checked(study()), {"data.dataset": "arrays"})
    (data,) = plan.make(variants.resolve(settings), recordings).folds
    train, test = ({*data.raw(x)[:, 0].ravel().tolist()} for x in (data.fold.train, data.fold.test))
    assert len(train & test) < len(test) / 100  # a few float32 values are equal by chance


def test_a_side_input_counts_only_when_it_is_named(random, tmp_path):
    def recording(label, oil):
        return Recording(dict(x=random.normal(size=4096), oil=oil + random.normal()), label, 1000)

    recordings = [recording(*x) for x in [("cool", 40), ("hot", 80)] for _ in range(5)]
    config = study()
    data = dotted.changed(dotted.checked(config), {"data.dataset": "arrays"}).data
    assert not assembly.load(data, recordings).recordings[0].side
    config.data.side_inputs, config.train.epochs = "oil", 40
    config.model.views = dict(target="welch", segment=8)
    model = gearjax.load(gearjax.run(config, tmp_path, recordings=recordings, **QUIET))
    noise = random.normal(size=4096)
    assert [model.predict(noise, side=dict(oil=x)).nearest for x in (42, 78)] == ["cool", "hot"]
    with pytest.raises(InputError, match="--side oil=VALUE"):
        model.predict(noise)

from dataclasses import replace

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import gearjax
from gearjax import InputError
from gearjax.config import dotted, variants
from gearjax.data import seen
from gearjax.data.recording_groups import TimeBlock
from gearjax.datasets.simulated import simulated
from gearjax.experiment import plan


def trials(config, recordings=None):
    """On those recordings, or on a few simulated ones at another speed."""
    data = {"data.dataset": "arrays"} if recordings else {"data.speeds": [20]}
    study = dotted.changed(dotted.checked(config), data)
    return list(plan.make(variants.resolve(study), recordings).trials.values())


@pytest.fixture(scope="module")
def model(finished):
    return gearjax.load(finished)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("saved") / "weights")
    return path


def test_plain_orbax_restores_what_a_model_saves(model, saved):
    np.testing.assert_equal(ocp.StandardCheckpointer().restore(saved), model.variables)
    assert ocp.StandardCheckpointer().metadata(saved).custom_metadata["classes"] == model.classes
    with pytest.raises(InputError, match="exists already"):
        model.save(saved)


def test_each_seed_starts_from_its_own_or_all_from_one(tiny, finished, model, saved, tmp_path):
    model.save(tmp_path / "one", seed=1)
    for source, rows in ((finished, [0, 1]), (saved, [0, 1]), (tmp_path / "one", [1, 1])):
        (trial,) = trials(tiny(model__init_from=source))
        for seed, row in enumerate(rows):
            wanted = jax.tree.map(lambda x, row=row: x[row], model.variables)
            np.testing.assert_equal(trial.member(seed).start, wanted)


def test_the_last_layer_is_new_for_other_classes(tiny, saved):
    renamed = [replace(x, label=x.label.upper()) for x in simulated(1, [20])]
    (trial,) = trials(tiny(model__init_from=saved), renamed)
    assert trial.start.parts == ("encoder_0", "encoder_1", "hidden_0")


def test_a_plain_flax_checkpoint_gives_the_parts_that_it_has(tiny, model, tmp_path, caplog):
    encoder = jax.tree.map(lambda x: x[0], model.variables["params"]["encoder_0"])
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "own", dict(params=dict(encoder_0=encoder), step=7))
    (trial,) = trials(tiny(model__init_from=tmp_path / "own"))
    np.testing.assert_equal(trial.member(1).start, dict(params=dict(encoder_0=encoder)))
    assert "does not record its training data" in caplog.text
    with pytest.raises(InputError, match="encoder_1, so it would stay random"):
        trials(tiny(model__init_from=tmp_path / "own", train__freeze="encoder"))


def test_a_start_that_saw_the_test_samples_is_refused(tiny, finished, saved):
    # The run learnt from the first recording of each class. These are trimmed and renamed copies.
    cut = [replace(x, signal=x.signal[:, 7:30000], name="") for x in simulated()[::10]]
    for source in (finished, saved):
        with pytest.raises(InputError, match="that are in the clean test here"):
            trials(tiny(model__init_from=source), cut)


def test_a_start_passes_on_what_it_has_seen(tiny, finished):
    (trial,) = trials(tiny(model__init_from=finished))
    assert set(finished.models()[0].folder.seen()) < set(trial.seen)


def test_only_shared_samples_count_as_seen(random):
    signal = random.normal(size=(2, 4000)).astype("f4")
    signal[:, 1000:1500] = signal[:, 3000:3500] = 0
    recordings = [gearjax.Recording(signal, "a")]
    record = seen.record(recordings, [TimeBlock(0, 0, 2000)], 256)
    assert not seen.find(record, recordings, [TimeBlock(0, 2000, 4000)])
    assert seen.find(record, recordings, [TimeBlock(0, 1968, 4000)])
    assert seen.find(record, recordings, [TimeBlock(0, 300, 600)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 3}, "seeds is 3 and .* has 2"),
        ({"model.encoder.kernels": 5}, r"encoder_0/ConvPool_0/kernel is \(9, 1, 4\) there"),
        ({"model.init_variant": "pcnn"}, "Did you mean|Choose from"),
        ({"model.init_from": "nowhere"}, "nowhere cannot be read"),
        ({"model.init_from": None, "model.init_variant": "later"}, "no earlier variant"),
        ({"train.freeze": "encodr_0"}, "Did you mean encoder_0"),
        ({"train.freeze": ["encoder", "hidden", "logits"]}, "none would learn"),
    ],
)
def test_a_start_that_cannot_work_is_refused(tiny, finished, changes, message):
    with pytest.raises(InputError, match=message):
        trials(dotted.changed(dotted.checked(tiny(model__init_from=finished)), changes))

import shutil

import pytest

import gearjax
from gearjax import InputError
from gearjax.config import dotted, variants


def typed(study="fusion", **changes):
    loaded = gearjax.load_config(study)
    settings = variants.override(loaded, {key.replace("__", "."): x for key, x in changes.items()})
    return dotted.flatten(next(iter(variants.resolve(settings).values())))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("denoise__rank", "auto", "auto"),
        ("denoise__rank", "None", "off"),
        ("data__sensors", "DE,FE", ["DE", "FE"]),
        ("data__sensors", "(0, 1)", [0, 1]),
        ("data__sensors", "[DE]", ["DE"]),
        ("data__sample_rate", "5.12e3", 5120),
        ("test__snr_db", "-4,0", [-4, 0]),
        ("test__snr_db", "0", [0]),
        ("train__decay", "0", 0),
        ("augment__crop", "true", True),
        ("name", "2024", "2024"),
    ],
)
def test_what_users_type_works(key, text, value):
    assert typed(**{key: text})[key.replace("__", ".")] == value


def test_an_encoders_argument_can_be_typed():
    assert typed(model__encoder__features="4,8")["model.encoder"][0]["features"] == [4, 8]
    other = typed(model__encoder__target="gearjax.models:MultiScale")["model.encoder"]
    assert other == [dict(target="gearjax.models:MultiScale", features=[6, 8, 12])]


def test_a_views_argument_reaches_the_views_that_take_it():
    views = typed(model__views__segment="64")["model.views"]
    assert views == ["waveform", dict(target="spectrogram", segment=64)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(train__epoch="3"), "Did you mean train.epochs"),
        (dict(seeds="0"), "seeds is 0, but must be a whole number from 1 to 1000"),
        (dict(seeds="1001"), "from 1 to 1000"),
        (dict(seeds="ten"), "'ten'"),
        (dict(train__learning_rate="1e999"), "above 0"),
        (dict(data__window="1000000"), "to 131072"),
        (dict(data__window="32768"), "limited to windows of 16384"),
        (dict(denoise__rank="600"), "only 512 singular values"),
        (dict(data__shares="0.5,0.5,0.5"), "sum to 1"),
        (dict(model__fusion_level="data"), "cannot be stacked"),
        (dict(model__fusion_level="late"), "data or feature or decision"),
        (dict(data__dataset="cwru12"), "STUDY.py:cwru12"),
        (dict(study="fusoin"), "Did you mean fusion"),
        (dict(study="fusion:cwru"), "data.dataset is 'cwru'"),
        (dict(study="stress", data__split="random"), "clean test only"),
        (dict(study="ablation_denoising", denoise__rank="9"), "Every variant"),
    ],
)
def test_impossible_settings_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        typed(**changes)


def test_a_config_file_that_fails_is_named(tmp_path):
    (file := tmp_path / "mine.py").write_text("def get_config(dataset=None):\n    return 1 / 0\n")
    with pytest.raises(InputError, match=r"mine\.py failed \(ZeroDivisionError"):
        gearjax.load_config(file)


def test_a_sweep_lists_every_combination():
    assert gearjax.sweep({"train.decay": (0, 1), "seeds": (2,)}) == {
        "decay=0 seeds=2": {"train.decay": 0, "seeds": 2},
        "decay=1 seeds=2": {"train.decay": 1, "seeds": 2},
    }


def test_a_run_directory_named_like_a_study_does_not_stand_in_for_it(
    finished, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished.directory, "fusion")
    assert gearjax.load_config("quick").denoise.rank == 80
    assert gearjax.load_config("./fusion").data.window == 256


def test_an_argument_goes_to_the_test_that_takes_it():
    study = variants.override(
        gearjax.load_config("ablation_fusion_method"), {"test.protocols.snr_db": "-10"}
    )
    assert [x.arguments for x in study.test.protocols] == [{}, {}, {"snr_db": -10}]

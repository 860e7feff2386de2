import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
import scipy.signal

from gearjax import InputError
from gearjax.data import assembly
from gearjax.data.protocols import Protocols
from gearjax.datasets import cwru, downloads, phm09, seu, simulated


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder on loopback. Downloads are tried again without a pause."""
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (folder := tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{http.server_port}/"
        http.shutdown()


def test_a_missing_file_is_downloaded_once_and_checked(server, tmp_path):
    folder, url = server
    (folder / "case 1").mkdir()
    (folder / "case 1/a b.zip").write_bytes(b"samples")
    right = hashlib.sha256(b"samples").hexdigest()
    with pytest.raises(InputError, match="SHA256"):
        downloads.fetch(tmp_path, "case 1/a b.zip", url, "0" * 64)
    assert not list((tmp_path / "case 1").iterdir())
    path = downloads.fetch(tmp_path, "case 1/a b.zip", url, right)
    (folder / "case 1/a b.zip").unlink()
    assert downloads.fetch(tmp_path, "case 1/a b.zip", url, right).read_bytes() == b"samples"

    path.write_bytes(b"edited")
    with pytest.raises(InputError, match="checksum differs"):
        downloads.fetch(tmp_path, "case 1/a b.zip", url, right)
    assert path.read_bytes() == b"edited"


def test_a_download_is_tried_again_and_no_web_page_is_kept(server, tmp_path, monkeypatch):
    folder, url = server
    page = b"\n<!DOCTYPE html><html>Please sign in</html>"
    (folder / "a.csv").write_bytes(page)
    with pytest.raises(InputError, match="sent a web page"):
        downloads.fetch(tmp_path / "kept", "a.csv", url, None)
    assert not list((tmp_path / "kept").iterdir())

    # Not found, then the page, then the file.
    (folder / "a.csv").unlink()
    answers = iter([page, b"1,2"])
    monkeypatch.setattr(
        pooch.core.time, "sleep", lambda seconds: (folder / "a.csv").write_bytes(next(answers))
    )
    path = downloads.fetch(tmp_path / "kept", "a.csv", url, None)
    assert path.read_bytes() == b"1,2"

    path.write_bytes(page)
    with pytest.raises(InputError, match=r"is a web page.*Move it away"):
        downloads.fetch(tmp_path / "kept", "a.csv", url, None)


def test_a_failed_download_says_which_file_to_put_where(server, tmp_path, monkeypatch):
    monkeypatch.setattr(cwru, "URL", server[1])
    monkeypatch.setenv("GEARJAX_DATA", str(tmp_path))
    with pytest.raises(InputError, match=f"Download {server[1]}97.mat.*{tmp_path}/cwru/97.mat"):
        cwru.cwru48()


def test_seu_takes_the_planetary_gearbox_and_labels_by_file_name(
    server, tmp_path, monkeypatch, random
):
    monkeypatch.setattr(seu, "URL", server[1])
    header = "Title:\twrong\nLegend\t" + "\t".join(f"Channel{i}" for i in range(1, 9)) + "\nData"
    for fault in ("Health", "Chipped", "Miss", "Root", "Surface"):
        values = random.normal(size=(200, 8))
        np.savetxt(
            server[0] / f"{fault}_30_2.csv",
            values,
            delimiter="\t",
            newline="\t\n",
            header=header,
            comments="",
        )
    last = seu.seu(str(tmp_path), speeds=[30])[-1]
    assert (last.label, last.sample_rate, last.sensors) == (
        "surface",
        5120,
        ("Channel2", "Channel3", "Channel4"),
    )
    np.testing.assert_allclose(last.signal, values.T[1:4], atol=1e-6)


def test_cwru(real):
    fast, slow = (assembly.assemble(load()) for load in (cwru.cwru48, cwru.cwru12))
    assert (fast.sensors, fast.sample_rate, slow.sensors, slow.sample_rate) == (
        ("DE",),
        48000,
        ("DE", "FE"),
        12000,
    )
    assert len({x.label for x in fast.recordings}) == len({x.label for x in slow.recordings}) == 10
    assert slow.recordings[0].signal.shape[1] == pytest.approx(
        fast.recordings[0].signal.shape[1] / 4, abs=1
    )
    assert fast.places == slow.places == {}
    with pytest.raises(InputError, match="DE and FE are copies"):
        assembly.assemble(cwru.cwru48(sensors=("DE", "FE")))


def test_phm09_is_tested_on_its_second_repeat(real):
    data = assembly.assemble(phm09.phm09(speeds=[40]))
    (fold,) = Protocols(data.recordings, 2048).folds(["clean"])
    assert (data.sensors, len(fold.classes), data.places) == (("input", "output"), 8, {})
    endings = [
        {data.recordings[i].name[-6:] for i in x.recording}
        for x in (fold.train, fold.validation, fold.test)
    ]
    assert endings == [{"_1.zip"}, {"_1.zip"}, {"_2.zip"}]


@pytest.fixture(scope="module")
def rig():
    return {
        label: [x for x in simulated.simulated() if x.label == label] for label in simulated.CLASSES
    }


def test_the_simulator_is_seeded(rig):
    np.testing.assert_array_equal(simulated.simulated(0)[0].signal, rig["normal"][0].signal)
    assert not np.allclose(simulated.simulated(1)[0].signal, rig["normal"][0].signal)


def test_simulated_recordings_share_no_samples(rig):
    assert assembly.assemble([x for own in rig.values() for x in own]).places == {}


def test_loudness_does_not_give_a_simulated_class_away(rig):
    loudness = np.array([[x.signal.std(1) for x in own] for own in rig.values()])
    assert loudness.std(0).max() < 0.01 < loudness.std(1).min() / 5


def test_simulated_faults_have_their_physical_signatures(rig):
    def power(label, hz):
        bins, density = scipy.signal.welch(rig[label][0].signal[0], 6000, nperseg=6000)
        return density[np.abs(bins - hz) <= 2 + hz / 150].sum()

    mesh = simulated.SHAFT_HZ * simulated.TEETH[0]
    assert power("normal", mesh) > 20 * power("normal", mesh + 30)

    def envelope_at(label, hz):
        envelope = np.abs(scipy.signal.hilbert(rig[label][0].signal[0]))
        return scipy.signal.welch(envelope, 6000, nperseg=3000)[1][
            round(hz / 2) - 1 : round(hz / 2) + 2
        ].sum()

    def sidebands(label, spacing):
        """The power on lines beside the mesh, above that half-way between them."""
        lines = mesh + spacing * np.array([-3, -2, 2, 3])
        return sum(power(label, hz) - power(label, hz + spacing / 2) for hz in lines)

    assert sidebands("broken tooth", simulated.SHAFT_HZ) > 10 * abs(
        sidebands("normal", simulated.SHAFT_HZ)
    )
    assert envelope_at("broken tooth", 2 * simulated.SHAFT_HZ) > 5 * envelope_at(
        "broken tooth", 2.5 * simulated.SHAFT_HZ
    )
    floor = {x: power(x, 4 * mesh + 37) for x in rig}
    overtones = {x: (power(x, 4 * mesh) - floor[x]) / power(x, mesh) for x in rig}
    assert overtones["wear"] > 4 * overtones["normal"]
    peakiness = {x: np.mean(rig[x][0].signal[0] ** 4) / rig[x][0].signal[0].var() ** 2 for x in rig}
    assert peakiness["broken tooth"] > peakiness["pitting"] > peakiness["normal"]

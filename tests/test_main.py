import signal
import socket
import time

import pandas as pd
import pytest

from gearjax.runs.run import Run

CPU_ONLY = dict(JAX_PLATFORMS="cpu")


def test_the_command_reports_and_equals_the_python_call(
    command, tiny_flags, finished, tmp_path, same_weights
):
    code, output, errors = command("gearjax.main", *tiny_flags, cwd=tmp_path)
    assert code == 0
    for expected in ("Device:", "disjoint", "95 % interval", "loss", "macro F1", "Time:"):
        assert expected in output
    assert "left" in errors
    same_weights(finished, *tmp_path.glob("runs/pcnn_gru-simulated-*"), tolerance=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=fusion", "--config.train.epoch=3"], "Did you mean train.epochs?"),
        (["--config=fusion", "--config.seeds"], "has no value"),
        (["--config=nowhere.py"], "not a config file"),
        (["--config=fusion:folder"], "data.root is not set"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, tmp_path, arguments, message):
    code, _, errors = command("gearjax.main", *arguments, cwd=tmp_path)
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert message in errors


def test_a_run_whose_seeds_all_diverge_fails(command, tiny_flags, tmp_path):
    flags = [*tiny_flags, "--config.train.learning_rate=1e30", "--config.model.activation=relu"]
    code, output, errors = command("gearjax.main", *flags, cwd=tmp_path)
    assert code == 1
    assert "2 of 2 seeds failed" in output
    assert "Lower train.learning_rate" in errors


def test_a_run_stopped_by_any_signal_ends_as_if_it_never_was(
    start, command, tiny_flags, tmp_path, same_weights
):
    # Under a background shell, children would otherwise inherit an ignored Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    flags = [*tiny_flags, "--config.train.epochs=100", "--workdir"]
    assert command("gearjax.main", *flags, tmp_path / "whole", **CPU_ONLY)[0] == 0

    def saved():
        return [x.stat().st_mtime_ns for x in tmp_path.glob("stopped/trials/*/*/checkpoint.npz")]

    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        before, process = saved(), start("gearjax.main", *flags, tmp_path / "stopped", **CPU_ONLY)
        while saved() == before and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode in (-number, 128 + number)
    assert command("gearjax.main", *flags, tmp_path / "stopped", **CPU_ONLY)[0] == 0
    same_weights(tmp_path / "whole", tmp_path / "stopped")
    for name in ("history.csv", "predictions.csv"):
        assert (tmp_path / "whole" / name).read_text() == (tmp_path / "stopped" / name).read_text()


def two_hosts(start, flags):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    # With its devices named too, JAX looks for no cluster of its own.
    local = dict(JAX_COORDINATOR_BIND_ADDRESS=address, JAX_LOCAL_DEVICE_IDS="0", **CPU_ONLY)
    flags = [*flags, "--cluster", address, 2]
    # As if the hosts had unequal memory.
    return [
        start("gearjax.main", *flags, index, f"--config.train.seed_group={index + 1}", **local)
        for index in (0, 1)
    ]


def test_sigterm_stops_the_hosts_of_a_cluster(start, tiny_flags, tmp_path):
    hosts = two_hosts(start, [*tiny_flags, "--config.train.epochs=100000", "--workdir", tmp_path])
    try:
        while not (tmp_path / "run.json").exists() and all(x.poll() is None for x in hosts):
            time.sleep(0.01)
        for host in hosts:
            host.terminate()
        outputs = [host.communicate(timeout=60) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [-signal.SIGTERM] * 2, outputs


def test_several_devices_and_several_hosts_match_one(
    start, command, tiny_flags, tmp_path, same_weights
):
    flags = [*tiny_flags, "--config.seeds=5", "--workdir"]
    assert command("gearjax.main", *flags, tmp_path / "one", **CPU_ONLY)[0] == 0
    output = command("gearjax.main", *flags, tmp_path / "two", JAX_NUM_CPU_DEVICES="2", **CPU_ONLY)[
        1
    ]
    assert "2 x cpu" in output
    same_weights(tmp_path / "one", tmp_path / "two", tolerance=1e-4)

    hosts = two_hosts(start, [*flags, tmp_path / "hosts"])
    try:
        outputs = [host.communicate(timeout=120) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0], outputs
    assert ["accuracy" in output for output, _ in outputs] == [True, False]
    same_weights(tmp_path / "one", tmp_path / "hosts", tolerance=1e-4)
    pd.testing.assert_series_equal(
        *(Run(tmp_path / x).results["accuracy"] for x in ("one", "hosts"))
    )


@pytest.mark.parametrize("rank", ["80", "auto"])
def test_denoising_on_every_core_does_not_deadlock(command, tiny_flags, tmp_path, rank):
    # Enough chunks that all of XLA's threads are in the same library call at once.
    flags = [f"--config.denoise.rank={rank}", "--config.data.windows_per_class=400"]
    code, output, _ = command("gearjax.main", *tiny_flags, *flags, cwd=tmp_path, **CPU_ONLY)
    assert code == 0
    assert "denoising" in output

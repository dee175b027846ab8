"""gemmctl when the daemon stops answering, or a file changes under it."""

import contextlib
import os
import socket
import subprocess

import numpy as np
import pytest
from conftest import PATIENCE_S, wait_until
from gemmctl_driver import GEMMCTL, Gemmctl, stopped


@pytest.fixture
def gemmctl(start_daemon, tmp_path):
    return Gemmctl(start_daemon(), tmp_path)


def start(gemmctl, *arguments, **variables):
    env = {**gemmctl.daemon.env, **variables}
    command = [GEMMCTL, *arguments]
    return subprocess.Popen(command, cwd=gemmctl.folder, env=env, stderr=subprocess.PIPE, text=True)


def failure_of(process):
    try:
        message = process.communicate(timeout=PATIENCE_S)[1]
    finally:
        process.kill()
    assert process.returncode == 1, message
    return message


# With a deadline, the library's own patience is made endless, so that it cannot end the wait.
WAYS_TO_END = pytest.mark.parametrize(
    ("flags", "patience", "phrase"),
    [(["--deadline", "1s"], "100000", "deadline"), ([], "1", "has not answered")],
)


@WAYS_TO_END
def test_a_socket_that_never_answers_is_given_up(gemmctl, flags, patience, phrase):
    name, path = gemmctl.write("2\n"), gemmctl.daemon.socket + ".held"
    with socket.socket(socket.AF_UNIX) as held:
        held.bind(path)
        held.listen()
        process = start(
            gemmctl, "submit", name, name, "--socket", path, *flags, GEMMD_TIMEOUT=patience
        )
        assert phrase in failure_of(process)


def test_no_private_daemon_starts_beside_one_that_is_silent(gemmctl):
    name, runtime = gemmctl.write("2\n"), os.path.dirname(gemmctl.daemon.socket)
    os.symlink(".", f"{runtime}/gemmd")
    with stopped(gemmctl.daemon.process.pid):
        variables = {"GEMMD_SOCKET": "", "XDG_RUNTIME_DIR": runtime, "GEMMD_TIMEOUT": "1"}
        assert "has not answered" in failure_of(start(gemmctl, "submit", name, name, **variables))


@WAYS_TO_END
def test_a_daemon_that_stops_during_the_job_is_given_up(gemmctl, flags, patience, phrase):
    name = gemmctl.write("2\n")
    with stopped(gemmctl.worker()):
        process = start(
            gemmctl, "submit", name, name, "-o", "d.npy", *flags, GEMMD_TIMEOUT=patience
        )
        wait_until(
            lambda: gemmctl.daemon.status()["jobs"]["active"] or process.poll() is not None,
            "the job has arrived",
        )
        with stopped(gemmctl.daemon.process.pid):
            assert phrase in failure_of(process)
    assert os.listdir(gemmctl.folder) == [name]


# Cut within its last page, a file reads as zeros there; beyond that, reading it is a fault.
@pytest.mark.parametrize("kept", [0, -8])
@pytest.mark.parametrize("side", [4, 1500])
@pytest.mark.parametrize(
    "command", ["put w a.npy", "submit a.npy v.npy -o d.npy", "put w a.npy --dtype f32"]
)
def test_an_input_that_is_truncated_while_mapped_is_named(gemmctl, command, side, kept):
    path = gemmctl.folder / gemmctl.save("a.npy", np.ones((side, side)))
    gemmctl.save("v.npy", np.ones(side))
    with stopped(gemmctl.daemon.process.pid):
        process = start(gemmctl, *command.split(), GEMMD_TIMEOUT=str(PATIENCE_S))
        wait_until(lambda: has_socket(process.pid), "the files have been mapped")
        os.truncate(path, kept % path.stat().st_size)
    assert "a.npy: it was truncated" in failure_of(process)
    assert sorted(os.listdir(gemmctl.folder)) == ["a.npy", "v.npy"]
    assert gemmctl.names() == []


def has_socket(pid):
    folder = f"/proc/{pid}/fd"
    for number in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):  # closed since it was listed
            if int(number) > 2 and "socket:" in os.readlink(f"{folder}/{number}"):
                return True
    return False

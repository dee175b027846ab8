"""What the Python tests share: the build under test, and real daemons from it."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GEMMD_BUILD", ROOT / "build")).resolve()
DEVICE = os.environ.get("GEMMD_TEST_DEVICE", "cpu")
PATIENCE_S = 120

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
# The tests' processes inherit these, which must not depend on how pytest was started: a shell's
# background job ignores SIGINT and SIGQUIT, and nohup SIGHUP.
for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python's own choice
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_SETMASK, [])
os.umask(0o022)
for name in [name for name in os.environ if name.startswith("GEMMD_")]:
    if name != "GEMMD_BUILD" and not name.startswith("GEMMD_TEST_"):
        del os.environ[name]

# No test may reach a daemon that it did not start.
os.environ["GEMMD_SOCKET"] = str(BUILD / "no-daemon-here")


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.005)
    return value


def run(*command, check=True, **options):
    """Runs a command to its end. If it fails, so does the test, with all that it printed."""
    options.setdefault("timeout", 5 * PATIENCE_S)
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if check:
        assert result.returncode == 0, f"{command}:\n{result.stdout}\n{result.stderr}"
    return result


class Daemon:
    def __init__(self, *arguments, path=None, program=BUILD / "bin/gemmd"):
        # Not under pytest's own folders, whose paths can be too long for a socket.
        self._folder = tempfile.TemporaryDirectory(prefix="gemmd-")
        self.socket = path or f"{self._folder.name}/socket"
        self.env = {**os.environ, "GEMMD_SOCKET": self.socket}
        command = [program, "--socket", self.socket, "--device", DEVICE, *arguments]
        self.process = subprocess.Popen(command)
        try:
            wait_until(self._answers, "the daemon listens")
        except BaseException:
            self.stop()
            raise

    def _answers(self):
        assert self.process.poll() is None, "the daemon ended as it started"
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.socket) == 0

    def status(self):
        return json.loads(run(BUILD / "bin/gemmctl", "status", "--json", env=self.env).stdout)

    def completed(self):
        return self.status()["jobs"]["completed"]

    def worker(self):
        return self.status()["workers"][0]["pid"]

    def reload(self):
        before = self.worker()
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.worker() != before, "the next program serves")

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
            self._folder.cleanup()


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="module")
def daemon():
    """One daemon for the tests of a file that leave it running."""
    shared = Daemon()
    yield shared
    shared.stop()


@pytest.fixture
def start_daemon():
    """Starts daemons of the test's own, with any further arguments."""
    daemons = []

    def start(*arguments, **options):
        daemons.append(Daemon(*arguments, **options))
        return daemons[-1]

    yield start
    for started in daemons:
        started.stop()


@pytest.fixture
def client(daemon):
    import gemmd

    with gemmd.connect(daemon.socket) as connected:
        yield connected


@pytest.fixture
def stalled(start_daemon):
    """A client whose jobs cannot finish, since the worker is stopped, and a call to resume it."""
    import gemmd

    with gemmd.connect(start_daemon().socket) as client:
        client.matmul([1.0], [1.0])
        worker = client.status()["workers"][0]["pid"]
        os.kill(worker, signal.SIGSTOP)
        try:
            yield client, lambda: os.kill(worker, signal.SIGCONT)
        finally:
            os.kill(worker, signal.SIGCONT)

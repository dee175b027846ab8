"""Calls start over when a reload takes away device buffers that the caller never sees."""

import contextlib
import os
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from conftest import DEVICE, wait_until
from gemmctl_driver import Gemmctl
from test_devices import whole

import gemmd
from gemmd import _packing


@pytest.fixture
def reload_after(monkeypatch):
    """Reloads as each of so many calls of a function returns. Gives a list of the calls to come."""

    def arrange(daemon, owner, name, count=1):
        function, due = getattr(owner, name), list(range(count))

        def wrapped(*arguments, **options):
            result = function(*arguments, **options)
            if due:
                due.pop()
                daemon.reload()
            return result

        monkeypatch.setattr(owner, name, wrapped)
        return due

    return arrange


def test_the_operator_widens_a_matrix_again(start_daemon, reload_after):
    daemon, value = start_daemon(), whole(8, 8)
    x = value.astype(np.float64)
    with gemmd.connect(daemon.socket) as client:
        w, own = client.put("w", value), client.zeros((8, 8), np.float32)
        assert (x @ w == x @ value).all()
        daemon.reload()
        assert (x @ w.T == x @ value.T).all()
        due = reload_after(daemon, gemmd.Client, "copy", 2)  # a download, and then an upload
        assert (w[:3] @ x == value[:3] @ x).all()
        assert not due
        client.put("w", -value)
        daemon.reload()
        for lost in own, w[:3]:
            with pytest.raises(gemmd.NotFoundError, match="lost when the daemon restarted"):
                lost @ x


def test_a_gated_layer_makes_its_intermediates_again(start_daemon, reload_after):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from test_python_gated import Gated

    from gemmd.torch import offload

    daemon, model, x = start_daemon(), Gated(torch.nn.SiLU()), torch.randn(3, 32)
    expected, model = model(x), offload(model, "m", socket_path=daemon.socket)
    torch.testing.assert_close(model(x), expected)
    free = model.forward._spares.free
    free *= 8  # as many threads leave it
    daemon.reload()
    torch.testing.assert_close(model(x), expected)
    due = reload_after(daemon, gemmd.Client, "submit")
    torch.testing.assert_close(model(x), expected)
    assert not due


def test_quantised_weights_are_compared_again(start_daemon, reload_after):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from gemmd.torch import offload

    daemon, layer = start_daemon(), torch.nn.Linear(32, 8)
    first = offload(layer, "m", socket_path=daemon.socket, quantize="int4")
    due = reload_after(daemon, _packing, "quantized")
    second = offload(layer, "m", socket_path=daemon.socket, quantize="int4")
    assert not due
    assert torch.equal(first.state_dict()["weight"], second.state_dict()["weight"])


@pytest.mark.parametrize(
    ("quantize", "owner", "step"),
    [
        (None, gemmd.Client, "zeros"),
        (None, gemmd.Client, "copy"),
        ("int8", _packing, "allocate"),
        ("int8", _packing, "quantize"),
    ],
)
def test_a_put_and_an_append_start_over_and_take_effect_once(
    start_daemon, reload_after, quantize, owner, step
):
    daemon, rows = start_daemon("--device", "cpu" if quantize else DEVICE), whole(9, 33)
    with gemmd.connect(daemon.socket) as client:
        calm = client.put("calm", rows[:5], quantize=quantize)
        due = reload_after(daemon, owner, step)
        assert client.put("w", rows[:5], quantize=quantize, replace=False).loss == calm.loss
        assert not due
        calm = client.append("calm", rows[5:])
        due.append(0)
        longer = client.append("w", rows[5:])
        assert not due
        assert longer.loss == calm.loss
        assert np.array_equal(longer.numpy(), calm.numpy())


def test_a_put_gives_up_in_the_end_and_a_lost_source_says_so(start_daemon, reload_after):
    daemon = start_daemon()
    with gemmd.connect(daemon.socket) as client:
        own = client.zeros((8, 8))
        due = reload_after(daemon, gemmd.Client, "copy", 5)
        for value, operand in (whole(8, 8), "buffer"), (own, "from"):
            with pytest.raises(gemmd.NotFoundError, match=f"{operand}: its buffer was lost"):
                client.put("w", value)
        assert len(due) == 1
        assert client.names() == []


def test_an_append_that_may_have_taken_effect_is_not_repeated(start_daemon, monkeypatch):
    daemon, rows_for = start_daemon(), gemmd.Client._rows_for

    def then_stall(*arguments):
        rows = rows_for(*arguments)
        os.kill(daemon.worker(), signal.SIGSTOP)
        return rows

    with gemmd.connect(daemon.socket) as client, ThreadPoolExecutor() as pool:
        client.put("w", whole(5, 8))
        monkeypatch.setattr(gemmd.Client, "_rows_for", then_stall)
        worker, appended = daemon.worker(), pool.submit(client.append, "w", whole(4, 8))
        wait_until(lambda: Path(f"/proc/{worker}/stat").read_text().split()[2] == "T", "it stalls")
        wait_until(lambda: daemon.status()["jobs"]["active"], "the append has arrived")
        daemon.reload()
        with pytest.raises(gemmd.UnavailableError, match="may have taken effect"):
            appended.result()
        assert len(client.get("w")) == 5


@contextlib.contextmanager
def reloading_before(daemon, op, *numbers, seen=None, answer=None, lacking=b""):
    """The socket of a relay that reloads the daemon before the requests of `op` with these numbers.

    They count from 1, and one that is sent again counts again. Each is added to the list `seen`.
    With `answer`, the first goes through, and the relay calls that and hangs up before any reply.
    The client does not hear of the feature `lacking`.
    """
    path, seen = f"{daemon.socket}-relay", [] if seen is None else seen

    def relay(near, far):
        while True:
            source = select.select([near, far], [], [])[0][-1]
            data, descriptors, *_ = socket.recv_fds(source, 1 << 20, 8)
            if not data:
                return
            if source is near and op in data:
                seen.append(data)
                if len(seen) in numbers:
                    daemon.reload()
            if source is far:
                data = data.replace(lacking, lacking.upper())
            with contextlib.suppress(BrokenPipeError):  # The daemon's last words are still to come.
                socket.send_fds(far if source is near else near, [data], descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            if answer and source is near and op in data and len(seen) == 1:
                answer()
                return

    def serve():
        while True:
            with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
                far.connect(daemon.socket)
                with contextlib.suppress(ConnectionResetError):
                    relay(near, far)

    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind(path)
        listener.listen()
        pool.submit(serve)
        try:
            yield path
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # which fails the next accept
            os.unlink(path)
    assert len(seen) >= max(numbers, default=0)


@pytest.mark.parametrize("flags", [(), ("--quantize", "int8")])
def test_gemmctl_puts_and_appends_through_a_reload(start_daemon, tmp_path, flags):
    gemmctl = Gemmctl(start_daemon("--device", "cpu" if flags else DEVICE), tmp_path)
    file = gemmctl.save("rows.npy", whole(5, 33))
    for op, command in (b"publish", ["put"]), (b"append", ["put", "--append"]):
        calm = gemmctl(*command, "calm", file, *flags)
        with reloading_before(gemmctl.daemon, op, 1) as path:
            assert gemmctl(*command, "w", file, *flags, "--socket", path).stderr == calm.stderr
        assert np.array_equal(gemmctl.fetch("w"), gemmctl.fetch("calm"))


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("meanwhile", ["nothing", "put", "append", "remove"])
def test_a_put_whose_answer_is_lost_takes_effect_once(start_daemon, meanwhile, replace):
    daemon, value = start_daemon(), whole(5, 8)
    expected = {"nothing": [value], "put": [-value], "append": [np.vstack([value, -value])]}

    def restart_and_go_on():
        wait_until(other.names, "the put has taken effect")
        daemon.reload()
        if meanwhile != "nothing":
            getattr(other, meanwhile)("w", *[-value] * (meanwhile != "remove"))

    with gemmd.connect(daemon.socket) as other:
        relay = reloading_before(daemon, b"publish", answer=restart_and_go_on)
        with relay as path, gemmd.connect(path) as client:
            assert client.put("w", value, replace=replace).name == "w"
        found = [other.get("w").numpy() for _ in other.names()]
        assert np.array_equal(found, expected.get(meanwhile, []))


@pytest.mark.parametrize("lacking", [b"", b"publish_once"])
def test_a_put_gives_its_id_only_to_a_daemon_that_takes_it(start_daemon, lacking):
    relay = reloading_before(start_daemon(), b"publish", seen=(seen := []), lacking=lacking)
    with relay as path, gemmd.connect(path) as client:
        client.put("w", whole(5, 8))
    assert [b"publication" in request for request in seen] == [not lacking]


def test_a_second_name_whose_answer_is_lost_is_not_given_again(start_daemon):
    daemon, value = start_daemon(), whole(5, 8)

    def restart_and_replace():
        wait_until(lambda: len(other.names()) == 2, "the publish has taken effect")
        daemon.reload()
        other.put("second", -value)

    with gemmd.connect(daemon.socket) as other:
        other.put("first", value)
        relay = reloading_before(daemon, b"publish", answer=restart_and_replace)
        with relay as path, gemmd.connect(path) as client:
            matrix = client.get("first")
            with pytest.raises(gemmd.UnavailableError, match="may have taken effect"):
                matrix._open_buffer().publish(b"second", False, False)
        assert np.array_equal(other.get("second").numpy(), -value)


def test_a_put_that_no_restart_made_fail_is_not_repeated(start_daemon, tmp_path):
    gemmctl, name = Gemmctl(start_daemon(), tmp_path), "no-such-user/w"
    file, seen = gemmctl.save("w.npy", whole(5, 8)), []
    with reloading_before(gemmctl.daemon, b"publish", seen=seen) as path:
        with gemmd.connect(path) as client, pytest.raises(gemmd.NotFoundError, match="no-such"):
            client.put(name, whole(5, 8))
        assert len(seen) == 1
        assert "no-such" in gemmctl("put", name, file, "--socket", path, check=False).stderr
        assert len(seen) == 2


@pytest.mark.parametrize("loader", ["python", "gemmctl"])
@pytest.mark.parametrize(
    ("reloads", "replaced"),
    # An attempt publishes the new name, and then a and b. The request that fails is sent twice.
    [((1,), None), ((3,), None), ((1, 3, 5, 7), 0), ((3, 5, 7, 9), 1)],
)
def test_a_load_starts_over_or_says_what_it_has_replaced(
    start_daemon, tmp_path, loader, reloads, replaced
):
    gemmctl, file = Gemmctl(start_daemon(), tmp_path), tmp_path / "m.safetensors"
    tensors = {name: whole(3, 4, seed=seed) for seed, name in enumerate("abc")}
    safetensors.numpy.save_file(tensors, file)

    def load(path):
        if loader == "gemmctl":
            result = gemmctl("load", "m", file, "--socket", path, check=False)
            return result.stderr if result.returncode else None
        with gemmd.connect(path) as client:
            try:
                client.load("m", file)
            except gemmd.NotFoundError as error:
                return str(error)
        return None

    with gemmd.connect(gemmctl.daemon.socket) as client:
        for name in "ab":
            client.put(f"m.{name}", -tensors[name])
        with reloading_before(gemmctl.daemon, b"publish", *reloads) as path:
            message = load(path)
        if replaced is None:
            assert message is None
        else:
            assert "lost when the daemon restarted" in message
            assert ("partly loaded" in message) == ("up to 1 of the 3" in message) == bool(replaced)
            tensors = {"a": tensors["a"] if replaced else -tensors["a"], "b": -tensors["b"]}
        assert len(client.names()) == len(tensors)
        for name, value in tensors.items():
            assert np.array_equal(client.get(f"m.{name}").numpy(), value)

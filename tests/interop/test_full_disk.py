"""A broker whose disk another program fills, and then frees."""

import contextlib
import itertools
import sys
from pathlib import Path

import pytest

from cluster import ROOT, Node, eventually, free_ports, programs, running
from sites import ask

sys.path.insert(0, str(ROOT / "sdk/python/src"))

import trefoil  # noqa: E402
import trefoil.blocking  # noqa: E402

TOPICS = 200


@pytest.fixture
def node(tmp_path):
    [port] = free_ports(1)
    script = 'mount -t tmpfs -o size=192m tmpfs "$0" && exec "$1" "$2" --data-dir "$0/data"'
    command = ["unshare", "--map-root-user", "--mount", "bash", "-c", script]
    with running(*command, tmp_path, programs() / "broker", port) as process:
        node = Node(port, port, process, folder=f"/proc/{process.pid}/root{tmp_path}")
        eventually(node.report, "the broker to answer")
        yield node


@contextlib.contextmanager
def filled(folder):
    filler = Path(folder, "filler")
    with filler.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(1 << 20))
    yield
    filler.unlink()


def test_a_join_that_was_refused_and_is_stored_after_all_leaves_no_member(node):
    with trefoil.blocking.connect(node.address) as client:
        for number in range(TOPICS):
            client.create_durable(f"t{number}")
        # The log has some room of its own. The join that finds it used up waits there.
        with filled(node.folder), pytest.raises(trefoil.RefusedError, match="No space"):
            for number in itertools.count():
                topic, group = f"t{number % TOPICS}", f"g{number}"
                client.consumer(topic, group)

        def join():
            with contextlib.suppress(trefoil.RefusedError):
                return client.consumer(topic, group)

        def holdings():
            [found] = [it for it in ask(node, "groups", "list", topic) if it["group"] == group]
            return [member["partitions"] for member in found["members"]]

        eventually(join, "the disk to take a join")
        eventually(lambda: holdings() == [[0, 1, 2]], "its member to hold every partition")

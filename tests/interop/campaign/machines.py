"""Gives each broker an address and a small disk of its own, and cuts the links between them.

The campaign runs in network and mount namespaces that end with it. Each broker has a further
network namespace, joined to the campaign's by a veth pair. So clients reach every broker, and
brokers reach each other through a router whose firewall is ours.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

DISK_MIB = 192
OUTER_NAMESPACE = "CAMPAIGN_OUTER_NAMESPACE"
FIREWALL = """
table ip campaign {
    chain cuts { type filter hook forward priority 0; }
}
"""


def run(*command: str | Path, text: str | None = None) -> None:
    subprocess.run(command, input=text, text=True, check=True)


def enter_namespaces(environment: dict[str, str]) -> None:
    """Starts this program again in new namespaces, and returns only there."""
    namespace = os.readlink("/proc/self/ns/net")
    if os.environ.get(OUTER_NAMESPACE, namespace) == namespace:
        unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        if subprocess.run([*unshare, "true"]).returncode:
            sys.exit("campaign: it needs namespaces, so run it as root, or allow user namespaces")
        environment = os.environ | environment | {OUTER_NAMESPACE: namespace}
        os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], environment)
    run("ip", "link", "set", "lo", "up")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    run("nft", "-f", "-", text=FIREWALL)


def launch(command: list[str], log: Path, **environment: str) -> subprocess.Popen[bytes]:
    """The process dies with the thread that calls this, even if the campaign is killed."""
    with log.open("ab") as output:
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | environment,
        )


class Machine:
    def __init__(
        self, number: int, folder: Path, stack: contextlib.ExitStack, disk_mib: int = DISK_MIB
    ) -> None:
        self.host, gateway = f"10.77.{number}.2", f"10.77.{number}.1"
        self.disk = folder / f"disk-{number}"
        namespace = folder / f"namespace-{number}"
        self._enter = ["nsenter", f"--net={namespace}"]

        self.disk.mkdir()
        stack.callback(self.disk.rmdir)
        run("mount", "-t", "tmpfs", "-o", f"size={disk_mib}m", "tmpfs", self.disk)
        stack.callback(run, "umount", "--lazy", self.disk)
        namespace.touch()
        stack.callback(namespace.unlink)
        run("unshare", f"--net={namespace}", "true")
        stack.callback(run, "umount", "--lazy", namespace)

        link = f"to{number}"
        run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", namespace)
        run("ip", "-batch", "-", text=f"address add {gateway}/24 dev {link}\nlink set {link} up")
        inside = f"link set lo up\naddress add {self.host}/24 dev eth0\nlink set eth0 up\n"
        run(*self._enter, "ip", "-batch", "-", text=f"{inside}route add default via {gateway}")

    def launch(self, command: list[str], log: Path) -> subprocess.Popen[bytes]:
        return launch([*self._enter, *command], log)

    @contextlib.contextmanager
    def filled(self, spare_bytes: int) -> Iterator[None]:
        filler = self.disk / "filler"
        # The broker writes too, so it may take the last pages first.
        with filler.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while (excess := shutil.disk_usage(self.disk).free - spare_bytes) > 0:
                os.posix_fallocate(file.fileno(), file.seek(0, os.SEEK_END), excess // 2 + 1)
        yield
        filler.unlink()


_cuts: list[tuple[Machine, Machine]] = []


@contextlib.contextmanager
def cut(pairs: Iterable[tuple[Machine, Machine]]) -> Iterator[None]:
    """Drops all packets between the two of each pair. Cuts may be nested."""
    outer = len(_cuts)
    _cuts.extend(pairs)
    _write_rules()
    yield
    del _cuts[outer:]
    _write_rules()


def _write_rules() -> None:
    rules = ["flush chain ip campaign cuts"]
    for pair in _cuts:
        for one, other in (pair, pair[::-1]):
            rules.append(
                f"add rule ip campaign cuts ip saddr {one.host} ip daddr {other.host} drop"
            )
    run("nft", "-f", "-", text="\n".join(rules) + "\n")

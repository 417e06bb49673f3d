"""Starts three brokers with TLS, a cluster secret and users, as docs/three-machines.md does."""

import base64
import collections
import contextlib
import http.client
import os
import re
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

from cluster import HOST, PATIENCE, Node, eventually, free_ports, programs, running, unique

WRONG_PASSWORD = "almost-the-password"

Login = collections.namedtuple("Login", "user password")
Answer = collections.namedtuple("Answer", "status headers text")


def basic(login):
    """The header of HTTP's Basic login, if there is a login."""
    if not login:
        return {}
    return {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"}


def https(node):
    if not node.ca:
        return http.client.HTTPConnection(HOST, node.port, timeout=PATIENCE)
    return http.client.HTTPSConnection(HOST, node.port, timeout=PATIENCE, context=node.tls())


def request(node, login, method, path, body=None, headers=None):
    with contextlib.closing(https(node)) as connection:
        connection.request(method, path, body, basic(login) | (headers or {}))
        answer = connection.getresponse()
        return Answer(answer.status, answer.headers, answer.read().decode(errors="replace"))


def environment(login):
    """Gives a command the password. It has no terminal to ask at."""
    password = {"TREFOIL_PASSWORD": login.password} if login else {}
    return {"env": os.environ | password, "start_new_session": True}


def client_options(node, login):
    return ["--tls-ca", node.ca, *(["--user", login.user] if login else [])]


def trefoil(*words, **options):
    command = [programs() / "trefoil", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stderr


class Secured:
    """The cluster's files and users. `admin` may do everything."""

    def __init__(self, folder):
        self.folder = folder
        self.ca, self.certificate, self.key, self.secret_file = (
            folder / "tls" / name
            for name in ("ca.pem", "localhost.pem", "localhost.key", "cluster.secret")
        )
        self.users_file = folder / "users.toml"
        self.nodes, self.logins, self.command_lines = [], [], []
        trefoil("cert", "--out", folder / "tls")
        self.admin = self.add_user("root", admin=True)

    def add_user(self, user=None, *, publish=(), subscribe=(), admin=False):
        """Adds or replaces a user, with a new password that every broker takes at the return."""
        login = Login(user or unique(), secrets.token_urlsafe())
        rights = [f"--publish={pattern}" for pattern in publish]
        rights += [f"--subscribe={pattern}" for pattern in subscribe]
        rights += ["--admin"] if admin else []
        trefoil("user", "add", login.user, "--file", self.users_file, *rights, input=login.password)
        self.logins.append(login)
        self.reload()
        return login

    def remove_user(self, login):
        trefoil("user", "remove", login.user, "--file", self.users_file)
        self.reload()

    def reload(self):
        """Sends SIGHUP, and waits for each broker to log what became of its users."""

        def reports(node):
            return len(re.findall(r"users: \d|the users stay as they were", self.log(node)))

        before = [reports(node) for node in self.nodes]
        for node in self.nodes:
            node.process.send_signal(signal.SIGHUP)
        eventually(
            lambda: all(reports(node) > old for node, old in zip(self.nodes, before, strict=True)),
            "the brokers to reload",
        )

    def note_command_line(self, process):
        """Keeps what the process list shows of a process."""
        listing = ["ps", "-ww", "-o", "args=", "-p", str(process.pid)]
        self.command_lines.append(subprocess.run(listing, capture_output=True).stdout)

    def unix(self, node):
        return self.folder / f"{node.port}.sock"

    def log_file(self, node):
        return self.folder / f"{node.port}.log"

    def log(self, node):
        return self.log_file(node).read_text(errors="replace")

    def server_options(self):
        """What a broker or a directory needs to belong to this cluster."""
        tls = ["--tls-cert", self.certificate, "--tls-key", self.key, "--tls-ca", self.ca]
        return [*tls, "--cluster-secret-file", self.secret_file]

    def launch(self, node):
        output = self.stack.enter_context(self.log_file(node).open("ab"))
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        words = [node.port, "--hop", node.hop_port, "--unix", self.unix(node)]
        words += [*self.server_options(), "--users", self.users_file, *self.options]
        words += ["--tls-client-ca", self.ca] if self.asks_certificates else []
        command = running(programs() / "broker", *words, cwd=self.folder, **streams)
        node.process = self.stack.enter_context(command)
        self.note_command_line(node.process)

    def await_links(self):
        eventually(lambda: all(self.links(node) == 2 for node in self.nodes), "the brokers to link")

    def links(self, node):
        assert node.process.poll() is None, f"the broker at {node.address} has exited"
        with contextlib.suppress(ConnectionError):
            metrics = request(node, self.admin, "GET", "/metrics").text
            return sum(map(int, re.findall(r'trefoil_peers{state="serving"} (\d+)', metrics)))
        return 0


@contextlib.contextmanager
def start(*options, asks_certificates=False):
    """The ends of the brokers' logs are printed at last, and a crash is a failure."""
    ports = free_ports(6)
    with tempfile.TemporaryDirectory(prefix="interop-") as scratch, contextlib.ExitStack() as stack:
        secured = Secured(Path(scratch))
        nodes = [Node(ports[i], ports[i], hop_port=ports[i + 3], ca=secured.ca) for i in range(3)]
        secured.nodes, secured.stack, secured.asks_certificates = nodes, stack, asks_certificates
        secured.options = [*options, "-b", *(node.address for node in nodes)]
        for node in nodes:
            stack.callback(lambda node=node: print(secured.log(node)[-20_000:]))
            secured.launch(node)
        secured.await_links()
        yield secured
        assert all(node.process.poll() is None for node in nodes), "a broker crashed"
        assert not any("panicked" in secured.log(node) for node in nodes)

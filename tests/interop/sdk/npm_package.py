"""Packs the JavaScript library, and installs it as a user would, outside the checkout."""

import atexit
import contextlib
import functools
import shutil
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cluster import HOST, ROOT

SOURCE = ROOT / "sdk/javascript"


def npm(*words, cwd):
    command = ["npm", *words, "--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run(command, cwd=cwd, check=True, stdin=subprocess.DEVNULL)


@functools.cache
def project():
    """A folder with the package installed, and its tests and examples. ../source built it."""
    scratch = Path(tempfile.mkdtemp(prefix="interop-npm-"))
    atexit.register(shutil.rmtree, scratch)
    source, folder = scratch / "source", scratch / "project"
    shutil.copytree(SOURCE, source, ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz"))
    npm("pack", cwd=source)
    shutil.copytree(SOURCE / "tests", folder)
    (folder / "package.json").write_text('{"private": true, "type": "module"}')
    npm("install", *source.glob("*.tgz"), cwd=folder)
    shutil.copytree(folder / "node_modules/trefoil/examples", folder, dirs_exist_ok=True)
    return folder


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # A page asks for many modules at once.


@contextlib.contextmanager
def serving(folder):
    """Gives the origin at which the folder's files are served."""
    with Server((HOST, 0), functools.partial(QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()

"""Relays a driver's lines to and from the JavaScript library in a page of the given folder."""

import queue
import sys
import tempfile
import threading
from pathlib import Path

import browser
from sdk.npm_package import serving

# Playwright allows one thread, so the page is asked for its output between lines of input.
EXCHANGE = "line => exchange(line)"
# Playwright takes many seconds to pass megabytes, so the page fetches a long line.
EXCHANGE_FILE = "name => fetch(name).then((answer) => answer.text()).then(exchange)"
LONG_LINE = 1 << 20


def read_input(lines):
    for line in sys.stdin.buffer:
        lines.put(line.decode())
    lines.put("")


def exchange(page, folder, line):
    if line is None or len(line) < LONG_LINE:
        return page.evaluate(EXCHANGE, line)
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        file.write(line.encode())
        file.flush()
        return page.evaluate(EXCHANGE_FILE, Path(file.name).name)


def main(folder):
    lines = queue.SimpleQueue()
    threading.Thread(target=read_input, args=[lines], daemon=True).start()
    with serving(folder) as origin, browser.launched() as engine:
        page = engine.new_page(ignore_https_errors=True)
        page.on("pageerror", lambda error: print(error, file=sys.stderr))
        page.goto(f"{origin}/driver.html")
        while (line := None if lines.empty() else lines.get()) != "":
            sys.stdout.buffer.write(exchange(page, folder, line).encode())
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])

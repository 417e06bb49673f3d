"""The web console as deployed: with a trusted authority, behind a proxy, and on a full disk."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.error

import pytest
from playwright.sync_api import Error, expect

import browser
import secured_cluster
import web_page
from cluster import HOST, Node, eventually, free_ports, programs, running, unique
from web_page import rest, store, topic_path

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {files.certificate};
        ssl_certificate_key {files.key};
        location / {{ proxy_pass http://{broker}; proxy_http_version 1.1; }}
    }}
}}
"""


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def logins(files):
    return ["--users", files.users_file, "--cluster-secret-file", files.secret_file]


@pytest.fixture
def files(tmp_path):
    """Certificates, and a users file with an admin."""
    return secured_cluster.Secured(tmp_path)


@pytest.fixture
def broker(stack, tmp_path):
    """Starts one broker by itself."""

    def start(*options, within=(), ca=None):
        [port] = free_ports(1)
        command = [*within, programs() / "broker", port, "--network", unique(), *options]
        process = stack.enter_context(running(*command, cwd=tmp_path, stdin=subprocess.DEVNULL))
        eventually(lambda: listens(port), "the broker")
        return Node(port, port, process, ca=ca)

    return start


def test_a_login_expires_and_the_page_asks_again(web, broker, files):
    node = broker(*logins(files), "--console-login-time", "4s")
    page = web(node).show("watch", pattern="plant/#").log_in(files.admin)
    expect(page.state).to_have_text("Live")
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    expect(page.locator("main")).to_be_empty()
    assert page.context.cookies(), "the broker ended it, and not the browser"
    page.log_in(files.admin)
    expect(page.heading).to_have_text("Watching plant/#")
    expect(page.state).to_have_text("Live")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the system keeps the authorities")
@browser.chromium_only("Playwright hangs on Firefox's page for a bad certificate")
def test_a_browser_that_trusts_the_authority_needs_no_exception(web, engine, broker, files):
    node = broker(*files.server_options(), "--users", files.users_file, ca=files.ca)
    with pytest.raises(Error, match="CERT_AUTHORITY_INVALID"):
        web(node, ignore_https_errors=False).show("")
    with contextlib.closing(browser.trusting(engine, files.ca, files.folder / "home")) as context:
        page = web_page.Console(context.new_page(), node).show("watch").log_in(files.admin)
        expect(page.state).to_have_text("Live")
        assert page.faults == []


def test_it_works_behind_nginx_once_the_origin_is_named(web, stack, broker, files):
    [port] = free_ports(1)
    origin = f"https://localhost:{port}"
    node = broker(*logins(files), "--allow-origin", origin)
    settings = files.folder / "nginx.conf"
    settings.write_text(NGINX.format(port=port, files=files, broker=node.address))
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    stack.enter_context(running(nginx, "-p", files.folder, "-c", settings, "-e", "stderr"))
    eventually(lambda: listens(port), "nginx")

    page = web(node, origin=origin, ignore_https_errors=True).show("topics").log_in(files.admin)
    page.button("New topic").click()
    page.submit("Create", Name="plant/oven")
    expect(page.state).to_have_text("Live")
    page.button("Publish").click()
    page.submit("Publish", Message="not held back")
    expect(page.bodies).to_have_text(["not held back"])
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]

    node.kill()
    expect(page.locator("#offline")).to_contain_text("The broker does not answer")
    expect(page.state).to_have_text("Reconnecting")


@pytest.mark.skipif(sys.platform != "linux", reason="it mounts a small disk")
def test_a_full_disk_is_told_and_reading_and_deleting_go_on(web, broker, tmp_path):
    (tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=48m tmpfs disk && cd disk && exec "$@"'
    node = broker(within=["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"])
    store(node, "hoard")
    store(node, "orders", "kept")
    with pytest.raises(urllib.error.HTTPError, match="507"):
        for _ in range(200):
            rest(node, "POST", topic_path("hoard"), {"message": "x" * 500_000})

    page = web(node).show("topic", id="orders", tab="stored")
    expect(page.bodies).to_have_text(["kept"])
    page.button("Publish").click()
    page.submit("Publish", Message="refused")
    expect(page.problem).to_contain_text(re.compile("disk.*full"))
    expect(page.show("").locator(".problems")).to_contain_text(re.compile("disk.*Reported by"))
    page.show("topic", id="hoard").button("Delete").click()
    page.submit("Delete")
    expect(page.toast).to_have_text("Deleted hoard")

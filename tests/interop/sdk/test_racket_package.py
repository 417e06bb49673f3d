"""The Racket library's own tests, and its example as a user installs and runs it."""

import os
import shutil
import subprocess

from sdk.libraries.racket import FOLDER, command


def test_nodes_refusals_and_failures(a, b):
    ports = [str(a.hop_port), str(b.hop_port)]
    subprocess.run([*command("tests/with-brokers.rkt"), *ports], check=True)


def test_the_same_over_tls_with_a_login(secured):
    ports = [str(node.hop_port) for node in secured.nodes[:2]]
    user, password = secured.admin
    login = {"TREFOIL_CA": secured.ca, "TREFOIL_USER": user, "TREFOIL_PASSWORD": password}
    subprocess.run([*command("tests/with-brokers.rkt"), *ports], check=True, env=os.environ | login)


def test_the_installed_package_runs_the_example_of_the_readme(a, tmp_path):
    example = (FOLDER / "examples/hello.rkt").read_text()
    assert example in (FOLDER / "README.md").read_text()
    (tmp_path / "hello.rkt").write_text(example)
    shutil.copytree(FOLDER, tmp_path / "sdk/racket", ignore=shutil.ignore_patterns("compiled"))
    options = {"cwd": tmp_path, "env": {**os.environ, "PLTADDONDIR": str(tmp_path / "addons")}}

    install = "raco pkg install --batch --no-docs --name trefoil ./sdk/racket"
    subprocess.run(install.split(), check=True, **options)
    output = subprocess.check_output(["racket", "hello.rkt", a.hop_address], text=True, **options)
    assert output == "news: hello\nnews: (weather (wind 12 km/h))\n"

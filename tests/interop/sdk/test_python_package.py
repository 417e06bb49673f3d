"""The Python wheel, and its examples, outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from cluster import ROOT

SDK = ROOT / "sdk/python"
OUTPUTS = {"tour.py": "plant/a/heat 21.5\nada 2 pumps\n", "blocking.py": "hello\n"}


def test_the_wheel_installs_and_runs_the_examples(own_cluster, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    run(*pip, "wheel", "--no-deps", SDK)
    [wheel] = tmp_path.glob("trefoil-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"trefoil/py.typed", "trefoil/_bus_pb2.pyi"} <= set(archive.namelist())

    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    run(*pip, "--python", python, "install", wheel)
    for example, output in OUTPUTS.items():
        shutil.copy(SDK / "examples" / example, tmp_path)
        assert run(python, "-I", example, own_cluster[0].address) == output


@pytest.mark.parametrize("example", OUTPUTS)
def test_the_readme_shows_the_example(example):
    _, code = (SDK / "examples" / example).read_text().split("\n\n", 1)
    assert code in (SDK / "README.md").read_text()

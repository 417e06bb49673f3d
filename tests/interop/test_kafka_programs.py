"""Kafka's other clients at their defaults, each given one broker's address."""

import json
import subprocess
import sys

import pytest

from cluster import PATIENCE
from kafka_client import create
from test_programs import FOLDER, environment

PROGRAMS = {
    "kafka-python": [sys.executable, FOLDER / "kafka_python_app.py"],
    "aiokafka": [sys.executable, FOLDER / "aiokafka_app.py"],
    "kafkajs": ["node", FOLDER / "kafkajs_app.js"],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_client_administers_produces_rebalances_and_resumes(b, name, program):
    subprocess.run(PROGRAMS[program], env=environment(name, b), check=True, timeout=5 * PATIENCE)


def kcat(node, *words, given=""):
    command = ["kcat", "-b", node.address, *words]
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_kcat_produces_lists_consumes_and_resumes(a, b, c, name):
    create(a, name)
    kcat(a, "-P", "-t", name, "-K:", "-z", "snappy", given="k:1\nk:2\n")
    listed = json.loads(kcat(b, "-L", "-J"))
    assert len(listed["brokers"]) == 3
    assert name in [it["topic"] for it in listed["topics"]]
    assert kcat(b, "-C", "-t", name, "-e", "-f", "%o %k %s\n") == "0 k 1\n1 k 2\n"
    member = ["-G", name, "-X", "auto.offset.reset=earliest", "-e", name]
    assert kcat(c, *member) == "1\n2\n"
    kcat(a, "-P", "-t", name, given="3\n")
    assert kcat(b, *member) == "3\n"

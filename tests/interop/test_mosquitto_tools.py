"""mosquitto_pub, mosquitto_sub and mosquitto_rr."""

import subprocess

import pytest

from cluster import HOST, PATIENCE, running, unique

pytestmark = pytest.mark.mosquitto
each_version = pytest.mark.parametrize("version", ["mqttv311", "mqttv5"])


def command(tool, node, options):
    return [f"mosquitto_{tool}", "-h", HOST, "-p", str(node.port), *options.split()]


def run(tool, node, options, text=""):
    words = command(tool, node, options)
    return subprocess.check_output(words, input=text, text=True, timeout=PATIENCE)


@pytest.fixture
def listen(stack):
    """Starts mosquitto_sub. Its first line, a retained message, shows that it has subscribed."""

    def start(node, options):
        ready = unique()
        run("pub", node, f"-t {ready} -r -q 1 -m ready")
        words = command("sub", node, f"{options} -t {ready} -W {PATIENCE:.0f}")
        process = stack.enter_context(running(*words, stdout=subprocess.PIPE, text=True))
        assert "ready" in process.stdout.readline()
        return process

    return start


@each_version
@pytest.mark.parametrize("qos", [0, 1, 2])
def test_pub_reaches_sub(listen, a, b, name, version, qos):
    reader = listen(b, f"-V {version} -q {qos} -t {name}/# -C 4 -F %t,%q,%p")
    run("pub", a, f"-V {version} -q {qos} -t {name}/x -l", "one\ntwo\nthree\n")
    assert reader.stdout.read().split() == [f"{name}/x,{qos},{n}" for n in ("one", "two", "three")]
    assert reader.wait() == 0


@each_version
def test_a_killed_sub_leaves_its_will(listen, a, b, name, version):
    reader = listen(b, f"-t {name} -C 2")
    listen(a, f"-V {version} --will-topic {name} --will-payload gone").kill()
    assert reader.stdout.read() == "gone\n"


@each_version
def test_a_persistent_sub_collects_what_it_missed(a, b, c, name, version):
    session = f"-V {version} -c -i {name} -q 1 -t {name}"
    run("sub", a, f"{session} -E")
    run("pub", c, f"-q 1 -t {name} -m missed")
    assert run("sub", b, f"{session} -C 1") == "missed\n"


def test_rr_gets_its_response(mqtt, a, b, name, stack):
    server = mqtt(b).subscribe(name)
    options = f"-t {name} -e {name}/reply -m ping -D publish correlation-data 42 -F %p,%D,%P"
    words = command("rr", a, f"{options} -W {PATIENCE:.0f}")
    caller = stack.enter_context(running(*words, stdout=subprocess.PIPE, text=True))
    request = server.take()
    assert request.payload == b"ping"
    answer = {"CorrelationData": request.properties.CorrelationData, "UserProperty": ("by", "b")}
    server.publish(request.properties.ResponseTopic, "pong", **answer)
    assert caller.stdout.read() == "pong,42,by:b\n"
    assert caller.wait() == 0

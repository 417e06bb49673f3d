"""TLS and logging in."""

import contextlib
import re
import subprocess

import pytest

import secured_cluster
from cluster import HOST, eventually, free_ports, programs, running
from sdk.driver import Refused, data_of, numbered
from sdk.proxy import Proxy

TLS_HANDSHAKE = b"\x16"
# On loopback, but in no certificate.
OTHER_HOST = "127.0.0.2"
# It leads to loopback, but to a library it is a name like that of another machine.
FAR_HOST = "127.1"


@pytest.fixture
def cluster(secured):
    return secured.nodes


@pytest.fixture
def user(secured, name):
    return secured.add_user(publish=[f"{name}/#"], subscribe=[f"{name}/#"])


@pytest.fixture
def log_in(secured, connect):
    def log_in(login, *nodes):
        return connect(*nodes, tls_ca=str(secured.ca), **login._asdict())

    return log_in


@pytest.fixture
def proxy_to(library, stack):
    return lambda node, host=HOST: stack.enter_context(
        contextlib.closing(Proxy(library.port(node), host))
    )


def refusal(call, *arguments, **options):
    with pytest.raises(Refused) as caught:
        call(*arguments, **options)
    return caught.value


def without_mask(data):
    """The same under any WebSocket mask, whose key repeats after four bytes."""
    return bytes(a ^ b for a, b in zip(data, data[4:], strict=False))


def test_a_user_publishes_and_subscribes_unheard(log_in, library, user, proxy, b, topic):
    publisher, subscriber = log_in(user, proxy.address), log_in(user, b)
    publisher.call("declare", topic=topic)
    subscriber.call("subscribe", topic=topic)
    data = [b"for your eyes only", b"x" * 300_000, *numbered(0, 200)]
    publisher.publish(topic, *data)
    assert subscriber.received(len(data)) == data
    if "metadata" not in library.cannot:
        assert subscriber.seen("message")[0]["publisher"] == user.user
    assert proxy.overheard.startswith(TLS_HANDSHAKE)
    assert user.password.encode() not in proxy.overheard
    assert data[0] not in proxy.overheard


def test_a_login_needs_no_tls_on_loopback(connect, secured, a, topic):
    client = connect(a, **secured.admin._asdict())
    client.call("subscribe", topic=f"{topic}/#")
    client.call("declare", topic=f"{topic}/x")
    client.publish(f"{topic}/x", b"hi")
    assert client.received(1) == [b"hi"]


def test_a_password_goes_further_unencrypted_only_if_that_is_allowed(connect, user, proxy, name):
    far = proxy.address.replace(HOST, FAR_HOST)
    error = refusal(connect, far, **user._asdict())
    assert "allowplaintextpassword" in re.sub("[-_]", "", error.text.lower())
    assert not proxy.overheard
    client = connect(far, **user._asdict(), allow_plaintext_password=True)
    client.call("subscribe", topic=f"{name}/#")
    assert without_mask(user.password.encode()) in without_mask(proxy.overheard)


@pytest.mark.needs("directory")
def test_a_password_follows_no_referral_unencrypted(connect, stack, tmp_path):
    directory, broker = free_ports(2)
    address, login = f"{HOST}:{directory}", {"user": "ann", "password": "secret"}
    for program, *words in (
        ("directory", directory),
        ("broker", broker, "-d", address, "--advertise", FAR_HOST),
    ):
        command = [programs() / program, *words]
        stack.enter_context(running(*command, stdin=subprocess.DEVNULL, cwd=tmp_path))
    eventually(lambda: "unencrypted" in refusal(connect, address, **login).text, "the referral")
    connect(address, **login, allow_plaintext_password=True)


def test_a_broker_without_users_ignores_a_login(connect, sdk_cluster, topic):
    client = connect(sdk_cluster[0], user="ann", password="unasked")
    client.call("declare", topic=topic)
    client.call("subscribe", topic=topic)
    client.publish(topic, b"hi")
    assert client.received(1) == [b"hi"]


def test_a_password_may_be_any_text(log_in, secured, a, name):
    login = secured_cluster.Login(name, 'a "b" \\ (c): ü☃')
    add = ["user", "add", name, "--file", secured.users_file, "--admin"]
    secured_cluster.trefoil(*add, input=login.password, encoding="utf-8")
    secured.reload()
    log_in(login, a).call("subscribe", topic=f"{name}/#")


def test_a_wrong_password_is_refused_and_not_shown(log_in, user, a):
    wrong = user._replace(password=f"not-{user.password}")
    error = refusal(log_in, wrong, a)
    assert error.code == "NOT_ALLOWED"
    assert user.password not in error.text


def test_no_login_is_refused(connect, library, secured, a, topic):
    def enter():
        client = connect(a, tls_ca=str(secured.ca))
        if library.hop:  # Hop has no handshake, so only a request is refused.
            client.call("subscribe", topic=topic)

    error = refusal(enter)
    assert library.hop or error.code == "NOT_ALLOWED"


def test_a_request_beyond_the_rights_is_refused_and_the_client_stays(
    log_in, library, secured, user, a, name, topic
):
    client, admin = log_in(user, a), log_in(secured.admin, a)
    theirs = f"{name}-theirs/t"
    admin.call("declare", topic=theirs)
    errors = [refusal(client.call, "subscribe", topic=each) for each in (theirs, "#")]
    if not library.hop:  # It has neither declarations nor codes.
        errors.append(refusal(client.call, "declare", topic=theirs))
        assert {error.code for error in errors} == {"NOT_ALLOWED"}
    client.call("declare", topic=topic)
    client.call("subscribe", topic=topic)
    admin.publish(theirs, b"theirs")
    client.publish(topic, b"mine")
    assert client.received(1) == [b"mine"]
    assert not client.seen("lost")


@pytest.mark.needs("authority")
@pytest.mark.parametrize("trusted", ["system", "another"])
def test_an_unknown_authority_is_refused(connect, secured, a, tmp_path, trusted):
    secured_cluster.trefoil("cert", "--out", tmp_path)
    trust = {"tls": True} if trusted == "system" else {"tls_ca": str(tmp_path / "ca.pem")}
    error = refusal(connect, a, **trust, **secured.admin._asdict())
    assert "certif" in error.text.lower()


@pytest.mark.needs("authority")
def test_a_certificate_for_another_name_is_refused(log_in, secured, proxy_to, a):
    error = refusal(log_in, secured.admin, proxy_to(a, OTHER_HOST).address)
    assert "certif" in error.text.lower()


@pytest.mark.needs("authority")
def test_a_missing_authority_file_is_named(connect, a, tmp_path):
    assert "absent.pem" in refusal(connect, a, tls_ca=str(tmp_path / "absent.pem")).text


def test_tls_does_not_fall_back_on_plaintext(log_in, secured, proxy_to, sdk_cluster):
    proxy = proxy_to(sdk_cluster[0])
    refusal(log_in, secured.admin, proxy.address)
    assert proxy.overheard
    assert secured.admin.password.encode() not in proxy.overheard


def test_a_client_logs_in_again_at_another_broker(log_in, user, proxy_to, a, b, c, name, topic):
    first, second = proxy_to(a), proxy_to(b)
    subscriber, publisher = log_in(user, first.address, second.address), log_in(user, c)
    subscriber.call("subscribe", topic=f"{name}/#")
    first.close()
    [restored] = subscriber.expect("restored")
    assert restored["broker"] == second.address
    publisher.call("declare", topic=topic)
    publisher.publish(topic, b"hi")
    assert subscriber.received(1) == [b"hi"]
    assert second.overheard.startswith(TLS_HANDSHAKE)
    assert user.password.encode() not in second.overheard


@pytest.mark.needs("directory")
def test_a_directory_names_a_broker_over_tls(log_in, secured, stack, tmp_path, topic):
    directory, broker = free_ports(2)
    address, options = f"{HOST}:{directory}", secured.server_options()
    for program, *words in (
        ("directory", directory),
        ("broker", broker, "--users", secured.users_file, "-d", address),
    ):
        command = [programs() / program, *words, *options]
        stack.enter_context(running(*command, stdin=subprocess.DEVNULL, cwd=tmp_path))

    def referred():
        with contextlib.suppress(Refused):
            return log_in(secured.admin, address)

    client = eventually(referred, "the directory to know the broker")
    client.call("declare", topic=topic)
    client.call("subscribe", topic=topic)
    client.publish(topic, b"hi")
    assert client.received(1) == [b"hi"]


@pytest.mark.needs("durable")
def test_producers_and_consumers_log_in_too(log_in, user, a, b, topic):
    writer, reader = log_in(user, a), log_in(user, b)
    writer.call("create_durable", topic=topic, partitions=1)
    writer.produce(topic, numbered(0, 10))
    consumer = reader.join(topic)
    assert data_of(reader.take(consumer, 10)) == numbered(0, 10)
    reader.call("commit", consumer=consumer)


def test_a_removed_user_is_not_tried_for_ever(log_in, secured, user, a, name):
    client = log_in(user, a)
    client.call("subscribe", topic=f"{name}/#")
    secured.remove_user(user)
    [ended] = client.expect("ended")
    assert ended["code"] == "NOT_ALLOWED"
    assert user.password not in ended["text"]
    refusal(client.call, "subscribe", topic=f"{name}/more/#")


def test_printing_a_client_shows_no_password(log_in, secured, a):
    text = log_in(secured.admin, a).call("describe")["text"]
    assert text
    assert secured.admin.password not in text

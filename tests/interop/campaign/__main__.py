"""Runs clients of every protocol while brokers fail, and accounts for each acknowledged message."""

import argparse
import contextlib
import itertools
import logging
import random
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from campaign import clients, faults, machines, report, topics, upgrade
from campaign.brokers import Broker, Brokers, StuckError, unless_stuck, within_recovery
from campaign.checker import Checker
from campaign.clients import amqp, keys, rest, roles
from campaign.history import Finding, History
from cluster import programs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/interop/campaign/run", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(1_000_000), help="default: a random one")
    add("--seconds", type=float, default=120, help="how long faults go on, at least (120)")
    add("--threads", type=int, default=1, help="each broker's --threads (1)")
    add("--rate", type=float, default=20, help="messages a second, of all publishers (20)")
    names = list(faults.KINDS)
    add("--faults", nargs="+", choices=names, default=names, help="each comes at least once (all)")
    add("--upgrade", action="store_true", help="begin with data folders in format 1")
    add("--keep", action="store_true", help="keep the logs of a run that passes")
    return parser.parse_args()


def persist(what: str, step: Callable[[], object]) -> None:
    """Repeats a step that a busy cluster may refuse."""

    def succeeds() -> bool:
        try:
            step()
        except (*rest.FAILURES, *amqp.Amqp.failures) as error:
            logging.info("cannot %s: %r", what, error)
            return False
        return True

    if not within_recovery(succeeds):
        raise StuckError(f"cannot {what}")


def start_clients(stage: roles.Stage) -> list[roles.Client]:
    everyone = [kind(stage, number) for kind in clients.KINDS for number in range(kind.count)]
    for client in everyone:
        client.thread.start()

    def have_all_subscribed() -> bool:
        made = [it for it in stage.history.subscriptions if it.broker]
        return {name for it in made for name in it.clients} == stage.history.subscribers.keys()

    if not within_recovery(have_all_subscribed):
        raise StuckError("not every client can subscribe")
    return everyone


def settle(stage: roles.Stage, brokers: Brokers, everyone: list[roles.Client]) -> None:
    """Gives all that is owed the time to arrive. What does not is left for the checker to name."""
    history = stage.history
    history.healed = history.now()
    logging.warning("the faults are over")
    within_recovery(lambda: not any(Checker(history).stalls()))

    stage.publishing_ended.set()
    publishers = [it for it in everyone if isinstance(it, roles.Publisher)]
    within_recovery(lambda: not any(it.thread.is_alive() for it in publishers))
    for stuck in (it for it in publishers if it.thread.is_alive()):
        history.incidents.append(Finding("stalled", stuck.name, "its publish has no answer"))
    within_recovery(lambda: not any(Checker(history).losses()))

    def read_logs() -> None:
        for topic in topics.DURABLE:
            history.logs[topic] = {it.host: rest.read_log(it, topic) for it in brokers.nodes()}

    persist("read the durable topics", read_logs)
    persist("read the keys", lambda: keys.check(history, brokers.nodes()))


def run(arguments: argparse.Namespace, history: History, folder: Path) -> list[Finding]:
    writers = sum(kind.count for kind in clients.KINDS if issubclass(kind, roles.Publisher))
    with contextlib.ExitStack() as stack:
        data = upgrade.FOLDERS if arguments.upgrade else []
        numbers = itertools.count(1)

        def make() -> Broker:
            machine = machines.Machine(next(numbers), folder, stack)
            return Broker(machine, ["--threads", str(arguments.threads)], folder)

        brokers = Brokers(folder, stack, make, data)
        stage = roles.Stage(history, arguments.seed, brokers.nodes, writers / arguments.rate)
        with unless_stuck(history):
            if arguments.upgrade:
                upgrade.interrupt(brokers, arguments.seed)
            brokers.await_links()
            persist("create the topics", lambda: rest.create_topics(brokers.nodes()[0]))
            persist("declare the exchange", lambda: amqp.declare_exchange(brokers.nodes()[0]))
            brokers.await_whole()
            everyone = start_clients(stage)
            with unless_stuck(history):
                kinds = [faults.KINDS[name] for name in arguments.faults]
                faults.Schedule(brokers, history, arguments.seed, kinds).run(arguments.seconds)
                brokers.await_links()
                brokers.await_whole()
            settle(stage, brokers, everyone)
            if arguments.upgrade:
                persist("read the old topics", lambda: upgrade.check(history, brokers.nodes()))
        stage.publishing_ended.set()
        stage.ended.set()
        brokers.shut_down(history)
        # A campaign that could not begin has nothing more to say.
        findings = Checker(history).findings() if history.faults else history.incidents
        if findings:
            brokers.keep_data()
        return findings


def main() -> int:
    arguments = parse_arguments()
    machines.enter_namespaces({"TREFOIL_BIN": str(programs().resolve())})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix=f"campaign-{arguments.seed}-"))
    options = (
        f"--seed {arguments.seed} --seconds {arguments.seconds:g} --threads {arguments.threads} "
        f"--rate {arguments.rate:g} --faults {' '.join(arguments.faults)}"
    ) + " --upgrade" * arguments.upgrade
    print(f"campaign {options}\nThe logs are in {folder}")
    history = History()
    report.start_log(history, folder)
    findings = run(arguments, history, folder)
    report.print_work(history)
    if findings or arguments.keep:
        report.save(history, findings, folder)
    else:
        shutil.rmtree(folder)
    if findings:
        report.print_failure(history, findings)
        print(f"\nFAILED: campaign {options}\nThe logs and all findings are in {folder}")
        return 1
    print("\nPassed: every acknowledged message was delivered, or reported.")
    return 0


sys.exit(main())

"""Upgrades a secured network, runs a plant on it while brokers fail, and accounts for it all."""

import argparse
import contextlib
import logging
import os
import random
import resource
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from campaign import faults, machines, report
from campaign.brokers import unless_stuck
from campaign.history import History
from cluster import programs
from plant.soak import stock
from plant.soak.accounts import print_accounts
from plant.soak.levels import Levels
from plant.soak.site import Site
from plant.soak.works import RETENTION, Plant

# The campaign's others would kill or remove the broker that is to live throughout.
FAULTS = ["kill", "stop", "freeze", "split", "cut", "fill", "wipe", "relay"]
# Seconds between two faults. Devices take a while to return.
REST = (5, 15)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/interop/plant/run", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=30, help="how long faults go on, at least (30)")
    add("--sessions", type=int, default=10_000, help="how many devices there are (10,000)")
    add("--old-bin", type=Path, metavar="DIR", help="the commands to upgrade from (the same)")
    add("--seed", type=int, default=random.randrange(1_000_000), help="default: a random one")
    add("--faults", nargs="+", choices=FAULTS, default=FAULTS, help="each comes at least once")
    add("--keep", action="store_true", help="keep the logs of a run that passes")
    arguments = parser.parse_args()
    if arguments.sessions < 100:
        parser.error("--sessions must be at least 100")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < arguments.sessions + 1000:
        parser.error(f"a process may open only {most} files: raise `ulimit -Hn`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return arguments


def run(
    arguments: argparse.Namespace, history: History, folder: Path, stack: contextlib.ExitStack
) -> None:
    def start(name: str, count: int, commands: Path) -> Site:
        site = Site(name, count, commands, folder, stack, {stock.USER: stock.RIGHTS})
        stack.callback(lambda: site.brokers.keep_data() if history.incidents else None)
        stack.callback(site.brokers.shut_down, history)
        return site

    incidents = history.incidents
    site = start("plant", 3, (arguments.old_bin or programs()).resolve())
    early, late = stock.Stock(site, "early"), stock.Stock(site, "late")
    logging.warning("the network is filled")
    site.upgrade(programs())
    logging.warning("the network is upgraded")
    incidents += early.check(site, "just after it")

    office, spare = start("office", 1, programs()), start("spare", 1, programs())
    plant = Plant(site, office, history, arguments.sessions, arguments.seed)
    stack.callback(plant.stop)
    plant.start()
    logging.warning("%d devices have subscribed", arguments.sessions)

    def back_up() -> None:
        # Early, so that both of the thirds that are compared have its memory behind them.
        time.sleep(seconds / 3)
        plant.back_up(spare)

    seconds, brokers = 60 * arguments.minutes, site.brokers
    brokers.spared = site.first
    levels = Levels(site.first, history)
    kinds = faults.KINDS | {"relay": faults.Kind(plant.kill_relay)}
    chosen = [kinds[name] for name in arguments.faults]
    backup = background(back_up)
    with unless_stuck(history):
        faults.Schedule(brokers, history, arguments.seed, chosen, REST).run(seconds)
        brokers.await_links()
        brokers.await_whole()
        site.await_well()
    levels.end()
    logging.warning("the faults are over, after %d of them", len(history.faults))

    accounts = plant.close()
    with unless_stuck(history):
        incidents += late.check(site, "after the faults")
    with unless_stuck(history):
        backup.result()
        accounts += plant.check_restored(spare)
        incidents += late.check(spare, "in the restored backup")
    print_accounts(accounts)
    incidents += [finding for account in accounts for finding in account.findings]
    incidents += levels.report(RETENTION)


def background(work: Callable[[], None]) -> Future[None]:
    """Unlike a pool's thread, this one does not hold up an interrupted run."""
    outcome: Future[None] = Future()

    def attempt() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome


def main() -> int:
    arguments = parse_arguments()
    machines.enter_namespaces({"TREFOIL_BIN": str(programs().resolve())})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["TREFOIL_PASSWORD"] = secrets.token_hex(12)
    folder = Path(tempfile.mkdtemp(prefix=f"plant-{arguments.seed}-"))
    options = (
        f"--seed {arguments.seed} --minutes {arguments.minutes:g} "
        f"--sessions {arguments.sessions} --faults {' '.join(arguments.faults)}"
    ) + f" --old-bin {arguments.old_bin}" * bool(arguments.old_bin)
    print(f"plant {options}\nThe logs are in {folder}")
    history = History()
    report.start_log(history, folder)
    with contextlib.ExitStack() as stack, unless_stuck(history):
        run(arguments, history, folder, stack)
    if findings := history.incidents:
        report.save_findings(history, findings, folder)
        report.print_failure(history, findings)
        print(f"\nFAILED: plant {options}\nThe logs and all findings are in {folder}")
        return 1
    if not arguments.keep:
        shutil.rmtree(folder)
    print("\nPassed: every acknowledged message reached each of its destinations.")
    return 0


sys.exit(main())

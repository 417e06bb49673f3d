"""Beginning with the folders of an earlier release, and being killed while they are converted."""

import logging
import random
import time

from campaign.brokers import Brokers
from campaign.clients import rest
from campaign.history import Finding, History
from cluster import ROOT, Node

FOLDERS = [ROOT / "tests/fixtures/format-1-cluster" / name for name in "abc"]
# What the fixture's README says that they hold.
MESSAGES = {
    f"{age}-{kind}s": sorted(f"{kind} {number}" for number in range(count))
    for age in ("early", "late")
    for kind, count in (("order", 12), ("job", 5))
}
KILLS = 12


def interrupt(brokers: Brokers, seed: int) -> None:
    """The waits grow, so that kills fall before, during and after the first election."""
    chance = random.Random(seed)
    logging.warning("kill brokers %d times while they convert their folders", KILLS)
    for number in range(1, KILLS + 1):
        time.sleep(chance.uniform(0, 0.01 * number**2))
        victim = chance.choice(brokers.members)
        victim.kill()
        brokers.start(victim)


def check(history: History, nodes: list[Node]) -> None:
    for topic, messages in MESSAGES.items():
        for node in nodes:
            if (found := sorted(rest.read_log(node, topic).values())) != messages:
                victim = f"{topic} at {node.host}"
                history.incidents.append(Finding("changed by the upgrade", victim, repr(found)))

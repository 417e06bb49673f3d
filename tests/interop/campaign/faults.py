"""The faults, and the seeded order in which they come.

A fault is a context manager. It begins the fault at its victim, yields a line for the timeline,
and then mends it. `KINDS` lists them.
"""

import contextlib
import itertools
import logging
import random
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from campaign import machines
from campaign.brokers import Broker, Brokers
from campaign.history import Fault, History

# Brokers give a silent peer up after 5 s, so a short fault is ridden out and a long one is not.
SHORT, LONG, REST = (1, 4), (8, 14), (2, 5)


@contextlib.contextmanager
def kill(brokers: Brokers, victim: Broker, _: random.Random) -> Iterator[str]:
    victim.kill()
    yield f"kill {victim}"
    brokers.start(victim)


@contextlib.contextmanager
def stop(brokers: Brokers, victim: Broker, _: random.Random) -> Iterator[str]:
    victim.stop()
    yield f"stop {victim} with SIGTERM"
    brokers.start(victim)


@contextlib.contextmanager
def blackout(brokers: Brokers, victim: Broker, _: random.Random) -> Iterator[str]:
    for broker in brokers.members:
        broker.kill()
    brokers.start(victim)
    yield f"kill all, and start {victim} alone"
    for broker in brokers.others(victim):
        brokers.start(broker)


@contextlib.contextmanager
def freeze(_brokers: Brokers, victim: Broker, _: random.Random) -> Iterator[str]:
    victim.signal(signal.SIGSTOP)
    yield f"freeze {victim}"
    victim.signal(signal.SIGCONT)


@contextlib.contextmanager
def split(brokers: Brokers, victim: Broker, chance: random.Random) -> Iterator[str]:
    others = brokers.others(victim)
    side = [victim, *chance.sample(others, chance.randrange(len(brokers.members) // 2))]
    rest = [broker for broker in others if broker not in side]
    with machines.cut((one.machine, other.machine) for one in side for other in rest):
        yield f"split {' and '.join(map(str, side))} from the others"


@contextlib.contextmanager
def cut(brokers: Brokers, victim: Broker, chance: random.Random) -> Iterator[str]:
    other = chance.choice(brokers.others(victim))
    with machines.cut([(victim.machine, other.machine)]):
        yield f"cut the link between {victim} and {other}"


@contextlib.contextmanager
def fill(brokers: Brokers, victim: Broker, chance: random.Random) -> Iterator[str]:
    victims = chance.choice([[victim], [victim], brokers.exposed()])
    spare_mib = chance.choice([0, 8])
    with contextlib.ExitStack() as stack:
        for broker in victims:
            stack.enter_context(broker.machine.filled(spare_mib << 20))
        yield f"leave {spare_mib} MiB of disk at {' and '.join(map(str, victims))}"


@contextlib.contextmanager
def resize(brokers: Brokers, victim: Broker, chance: random.Random) -> Iterator[str]:
    """Adds a fourth broker, or removes one of four."""
    if len(brokers.members) == 3:
        yield f"add {brokers.add()}"
        brokers.await_whole()
        return
    staying = brokers.others(victim)
    removal = brokers.command(chance.choice(staying), "remove", victim.node.address)
    yield f"remove {victim}"
    if removal.wait():
        # A second fault may have made it fail, before or after the removal began.
        brokers.await_links()
        brokers.command(staying[0], "remove", victim.node.address).wait()
    brokers.await_whole(staying)
    # Clients go on using a removed broker until somebody stops it.
    time.sleep(REST[0])
    brokers.members = staying
    victim.stop()


@contextlib.contextmanager
def wipe(brokers: Brokers, victim: Broker, _: random.Random) -> Iterator[str]:
    victim.kill()
    shutil.rmtree(victim.data)
    brokers.start(victim)
    yield f"replace the disk of {victim}"
    brokers.await_whole()


@dataclass(frozen=True)
class Kind:
    begin: Callable[[Brokers, Broker, random.Random], contextlib.AbstractContextManager[str]]
    # How often it comes in one round of all kinds.
    turns: int = 1
    # An operator changes the brokers only while all is well. Other faults may then strike.
    changes_members: bool = False
    # Whether it may strike while another fault lasts, at another broker.
    may_be_second: bool = False


KINDS = {
    "kill": Kind(kill, may_be_second=True),
    "stop": Kind(stop, may_be_second=True),
    "blackout": Kind(blackout),
    "freeze": Kind(freeze, may_be_second=True),
    "split": Kind(split, may_be_second=True),
    "cut": Kind(cut, may_be_second=True),
    "fill": Kind(fill),
    "resize": Kind(resize, turns=2, changes_members=True),
    "wipe": Kind(wipe, changes_members=True),
}


class Schedule:
    """Deals the kinds in rounds. The seed decides their order, victims and lengths."""

    def __init__(
        self,
        brokers: Brokers,
        history: History,
        seed: int,
        kinds: list[Kind],
        rest: tuple[float, float] = REST,
    ) -> None:
        self._brokers, self._history, self._kinds, self._rest = brokers, history, kinds, rest
        self._chance = random.Random(seed)

    def run(self, seconds: float) -> None:
        """Always finishes the first round, so that a slow machine leaves no kind out."""
        end = self._history.now() + seconds
        deck = [kind for kind in self._kinds for _ in range(kind.turns)]
        for number in itertools.count():
            for kind in self._chance.sample(deck, len(deck)):
                if number and self._history.now() > end:
                    return
                time.sleep(self._chance.uniform(*self._rest))
                self._play(kind, is_long=not number or self._chance.random() < 0.6)

    def _play(self, kind: Kind, is_long: bool) -> None:
        chance, brokers = self._chance, self._brokers
        victim = chance.choice(brokers.exposed())
        seconds = chance.uniform(*(LONG if is_long else SHORT))
        candidates = [it for it in self._kinds if it.may_be_second and kind.begin is not blackout]
        if kind.changes_members:
            brokers.await_whole()
            seconds /= 3
        with self._fault(kind, victim):
            if candidates and chance.random() < (0.7 if kind.changes_members else 0.25):
                before = seconds * chance.random() / 2
                time.sleep(before)
                with self._fault(chance.choice(candidates), chance.choice(brokers.exposed(victim))):
                    time.sleep(seconds - before)
            else:
                time.sleep(seconds)

    @contextlib.contextmanager
    def _fault(self, kind: Kind, victim: Broker) -> Iterator[None]:
        self._history.faults.append(fault := Fault("", self._history.now()))
        try:
            with kind.begin(self._brokers, victim, self._chance) as fault.what:
                logging.warning("%s", fault.what)
                yield
        finally:
            fault.ended = self._history.now()
        logging.info("mended: %s", fault.what)

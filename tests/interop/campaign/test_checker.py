"""The checker passes a sound history, and names what is wrong with each doctored one."""

import dataclasses
import math

import pytest

from campaign.checker import TIME_TO_TELL, Checker
from campaign.history import (
    Ack,
    Delivery,
    Fault,
    History,
    Message,
    Notice,
    Position,
    Promise,
    Subscription,
)

TOPIC, COUNT = "t", 60
LOST, UNTOLD = "lost for a durable subscriber", "lost with no notice"


class Run:
    """Message N is sent at second N and kept at offset N. There is a fault from 10 to 20."""

    def __init__(self) -> None:
        self.messages = [
            Message(f"m{n}", TOPIC, "writer", 1, "a", n, Ack.STORED, n + 0.1, Position(0, n))
            for n in range(COUNT)
        ]
        self.live = self._subscription("watcher", Promise.LIVE)
        self.durable = self._subscription("worker", Promise.DURABLE)
        self.log = {Position(0, n): f"m{n}" for n in range(COUNT)}
        self.history = History(
            publishers={"writer": "writers"},
            subscribers={"watcher": "watchers", "worker": "workers"},
            messages=self.messages,
            subscriptions=[self.live, self.durable],
            faults=[Fault("split", 10, 20)],
            healed=25,
            logs={TOPIC: {"a": self.log, "b": dict(self.log)}},
        )

    @staticmethod
    def _subscription(client: str, promise: Promise) -> Subscription:
        subscription = Subscription([client], [TOPIC], promise, "b", since=10.5)
        subscription.events += [Delivery(n + 0.2, f"m{n}") for n in range(11, COUNT)]
        return subscription

    def rules(self) -> list[str]:
        """One for each finding."""
        return [finding.rule for finding in Checker(self.history).findings()]


def drop(subscription: Subscription, *numbers: int) -> None:
    bodies = {f"m{number}" for number in numbers}
    events = subscription.events
    events[:] = [it for it in events if not (isinstance(it, Delivery) and it.body in bodies)]


def add(subscription: Subscription, event: Delivery | Notice) -> None:
    subscription.events.append(event)
    subscription.events.sort(key=lambda it: it.at)


@pytest.fixture
def run() -> Run:
    return Run()


def test_a_sound_history_passes(run: Run) -> None:
    assert run.rules() == []


def test_a_durable_subscriber_is_owed_a_stored_message_whatever_it_is_told(run: Run) -> None:
    drop(run.durable, 15)
    add(run.durable, Notice(15.5))
    [finding] = Checker(run.history).findings()
    assert finding.rule == LOST
    assert finding.victim.startswith("worker") and finding.detail.startswith("m15 on t")


@pytest.mark.parametrize(
    ("ack", "rules"),
    [(Ack.NONE, []), (Ack.UNASKED, []), (Ack.ACCEPTED, [UNTOLD]), (Ack.STORED, [UNTOLD, LOST])],
)
def test_what_is_owed_follows_the_acknowledgement(run: Run, ack: Ack, rules: list[str]) -> None:
    run.messages[15].ack = ack
    drop(run.live, 15)
    drop(run.durable, 15)
    assert run.rules() == rules


@pytest.mark.parametrize(("since", "rules"), [(10.99, [LOST]), (11.01, [])])
def test_a_subscription_counts_from_its_answer(run: Run, since: float, rules: list[str]) -> None:
    run.durable.since = since
    drop(run.durable, 11)
    assert run.rules() == rules


@pytest.mark.parametrize(
    ("notice", "untold"),
    [
        (Notice(16.5), 0),
        (Notice(14.5, TOPIC), 0),
        (Notice(16.5, count=2), 0),
        (Notice(16.5, count=1), 1),
        (Notice(16.5, "another"), 2),
        (Notice(13.5), 2),
        (Notice(17.5), 2),
    ],
)
def test_a_notice_must_stand_in_the_gap(run: Run, notice: Notice, untold: int) -> None:
    drop(run.live, 15, 16)
    add(run.live, notice)
    assert run.rules() == [UNTOLD] * untold


def test_a_notice_does_not_cover_what_is_sent_after_its_fault(run: Run) -> None:
    drop(run.live, 19, 20, 21)
    add(run.live, Notice(18.5))
    assert run.rules() == [UNTOLD]


def test_a_disconnection_covers_no_gap_that_later_messages_have_closed(run: Run) -> None:
    run.live.until = COUNT
    drop(run.live, COUNT - 3, COUNT - 1)
    assert run.rules() == [UNTOLD]


@pytest.mark.parametrize(("until", "untold"), [(40 + TIME_TO_TELL, 0), (42 + TIME_TO_TELL, 2)])
def test_a_disconnection_must_come_in_time(run: Run, until: float, untold: int) -> None:
    run.live.until = until
    drop(run.live, *range(40, COUNT))
    assert run.rules() == [UNTOLD] * untold


def test_the_time_to_tell_does_not_run_during_faults(run: Run) -> None:
    run.history.faults += [Fault("kill", 30, 50), Fault("freeze", 40, 55)]
    assert run.history.calm_between(5, 60) == 20
    run.live.until = COUNT
    drop(run.live, *range(30, COUNT))
    assert run.rules() == []


def test_a_subscriber_that_stays_is_owed_the_last_message(run: Run) -> None:
    drop(run.live, COUNT - 1)
    assert run.rules() == [UNTOLD]


def test_best_effort_may_lose_but_not_reorder(run: Run) -> None:
    lossy = dataclasses.replace(run.live, promise=Promise.BEST_EFFORT, events=run.live.events[:])
    run.history.subscriptions.append(lossy)
    drop(lossy, 15, 16)
    assert run.rules() == []
    add(lossy, Delivery(30, "m15"))
    assert run.rules() == ["out of order"]


@pytest.mark.parametrize(("is_first", "rule"), [(True, "out of order"), (False, "delivered twice")])
def test_only_a_redelivery_may_come_late_or_again(run: Run, is_first: bool, rule: str) -> None:
    if is_first:
        drop(run.durable, 15)
    run.durable.events.append(Delivery(COUNT, "m15"))
    assert run.rules() == [rule]
    run.durable.events[-1] = Delivery(COUNT, "m15", is_redelivery=True)
    assert run.rules() == []


def test_a_second_copy_may_come_during_the_queues_next_subscription(run: Run) -> None:
    run.durable.is_bound = True
    events = [Delivery(COUNT, "m16"), Delivery(COUNT, "m15")]
    run.history.subscriptions.append(dataclasses.replace(run.durable, since=COUNT, events=events))
    assert run.rules() == ["out of order"]
    run.messages[15].may_be_resent = True
    assert run.rules() == []


def test_only_a_binding_may_repeat_a_write_that_was_sent_again(run: Run) -> None:
    run.durable.is_bound = True
    for subscription in (run.live, run.durable):
        add(subscription, Delivery(15.5, "m15"))
    assert run.rules() == ["delivered twice"] * 2
    run.messages[15].may_be_resent = True
    assert run.rules() == ["delivered twice"]


def test_a_message_that_nobody_sent_is_found(run: Run) -> None:
    add(run.live, Delivery(30, "noise"))
    assert run.rules() == ["never sent"]


def test_a_log_that_lacks_a_message_is_found_at_its_broker(run: Run) -> None:
    del run.log[Position(0, COUNT - 1)]
    found = [(it.rule, it.victim) for it in Checker(run.history).findings()]
    assert found == [("not at its offset", "t at a"), ("missing from the log", "t at a")]


def test_logs_that_differ_in_an_unacknowledged_message_are_found(run: Run) -> None:
    run.messages.append(Message("late", TOPIC, "writer", 2, "a", COUNT))
    run.log[Position(0, COUNT)] = "late"
    assert run.rules() == ["not at its offset"]


def test_an_offset_that_was_acknowledged_or_read_must_hold(run: Run) -> None:
    del run.history.logs[TOPIC]["b"]
    run.messages[3].position = Position(0, 4)
    run.durable.events[0] = Delivery(11.2, "m11", Position(0, 12))
    assert run.rules() == ["not at its offset"] * 2


def test_a_log_must_be_in_order_and_have_no_repeat(run: Run) -> None:
    del run.history.logs[TOPIC]["b"]
    run.messages[3].position = run.messages[4].position = None
    run.log |= {Position(0, 3): "m4", Position(0, 4): "m3", Position(0, COUNT): f"m{COUNT - 1}"}
    assert run.rules() == ["stored more often than sent", "stored out of order"]


def test_a_subscriber_that_is_told_and_then_gets_nothing_has_stalled(run: Run) -> None:
    run.live.until = 25
    drop(run.live, *range(24, COUNT))
    assert run.rules() == ["stalled"]


def test_a_publisher_that_is_refused_for_good_has_stalled(run: Run) -> None:
    run.history.publishers["other"] = "writers"
    run.messages.append(Message("refused", TOPIC, "other", 1, "a", COUNT))
    assert [it[:2] for it in Checker(run.history).findings()] == [("stalled", "other")]


def test_a_kind_that_was_owed_nothing_has_proved_nothing(run: Run) -> None:
    run.durable.since = math.inf
    found = [it[:2] for it in Checker(run.history).findings()]
    assert found == [("too little done", "workers"), ("too little done", "durable")]


def test_a_run_without_faults_has_proved_nothing(run: Run) -> None:
    run.history.faults.clear()
    assert run.rules() == ["too little done"] * 2

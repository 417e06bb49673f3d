"""Holds a history against the promises. Each rule is a function that yields what breaks it."""

import bisect
import collections
import math
from collections.abc import Callable, Iterable, Iterator

from campaign.history import Ack, Delivery, Finding, History, Message, Notice, Promise, Subscription

# A loss must be told within this many seconds, not counting those in which there is a fault.
TIME_TO_TELL = 15
# Below this many messages for each minute of faults, a kind of client has proved nothing.
LEAST_PER_MINUTE = 5

Stream = tuple[str, int, str]


def stream(message: Message) -> Stream:
    """Names the messages that keep their order on the way to any subscriber."""
    return message.publisher, message.connection, message.topic


def describe(message: Message) -> str:
    answer = f"{message.ack.name.lower()} at {message.acked:.2f}" if message.ack else "not answered"
    return (
        f"{message.body} on {message.topic}, sent by {message.publisher} to {message.broker} "
        f"at {message.sent:.2f}, {answer}"
    )


def title(subscription: Subscription) -> str:
    return (
        f"{' and '.join(subscription.clients)}, subscribed at {subscription.broker} "
        f"from {subscription.since:.2f} to {subscription.until:.2f}"
    )


def deliveries(subscription: Subscription) -> list[Delivery]:
    return [event for event in subscription.events[:] if isinstance(event, Delivery)]


class Checker:
    def __init__(self, history: History) -> None:
        self.history = history
        # Clients may still be at work. All that these had got was sent before the next line.
        self.delivered = [(it, deliveries(it)) for it in history.subscriptions[:]]
        self.messages = history.messages[:]
        self.number = {message.body: number for number, message in enumerate(self.messages)}

    def findings(self) -> list[Finding]:
        rules: list[Callable[[], Iterable[Finding]]] = [
            self.losses,
            self.repeats_and_order,
            self.logs,
            self.stalls,
            self.idle_kinds,
        ]
        return self.history.incidents + [finding for rule in rules for finding in rule()]

    def losses(self) -> Iterator[Finding]:
        for subscription, _ in self.delivered:
            missing = self.history.undelivered(subscription)
            rule = "lost for a durable subscriber"
            if missing and subscription.promise is Promise.LIVE:
                missing, rule = self._untold(subscription, missing), "lost with no notice"
            for message in missing:
                yield Finding(rule, title(subscription), describe(message))

    def _untold(self, subscription: Subscription, missing: list[Message]) -> list[Message]:
        """Those with no notice in their place. The end of a subscription is its last notice."""
        ending = [Notice(subscription.until)] if subscription.until < math.inf else []
        events = subscription.events + ending
        # For each stream, the numbers of the messages that came and their places among the events.
        arrived: dict[Stream, list[tuple[int, int]]] = collections.defaultdict(list)
        notices: dict[int, Notice] = {}
        for place, event in enumerate(events):
            if isinstance(event, Notice):
                notices[place] = event
            elif (number := self.number.get(event.body)) is not None and self.messages[number].ack:
                bisect.insort(arrived[stream(self.messages[number])], (number, place))
        used: collections.Counter[int] = collections.Counter()

        def is_told(message: Message) -> bool:
            others = arrived[stream(message)]
            at = bisect.bisect(others, (self.number.get(message.body, math.inf),))
            after = others[at - 1][1] if at else -1
            before = others[at][1] if at < len(others) else len(events)
            for place, notice in notices.items():
                has_room = notice.count is None or used[place] < notice.count
                if after < place < before and has_room and self._covers(notice, message):
                    used[place] += 1
                    return True
            return False

        return [message for message in missing if not is_told(message)]

    def _covers(self, notice: Notice, message: Message) -> bool:
        """A notice may come ahead of the message only if the fault that it tells of goes on."""
        return (
            notice.topic in (None, message.topic)
            and self.history.calm_between(notice.at, message.sent) == 0
            and self.history.calm_between(message.acked, notice.at) < TIME_TO_TELL
        )

    def repeats_and_order(self) -> Iterator[Finding]:
        # A queue outlasts a subscription, so a second copy may come during the next one.
        copied: set[tuple[str, int]] = set()
        for subscription, delivered in self.delivered:
            victim, seen = title(subscription), set()
            latest: dict[Stream, int] = {}
            for delivery in delivered:
                if (number := self.number.get(delivery.body)) is None:
                    yield Finding("never sent", victim, repr(delivery))
                    continue
                message = self.messages[number]
                rule = None
                is_copy = message.may_be_resent and subscription.is_bound
                if number in seen or (subscription.clients[0], number) in copied:
                    if not (subscription.may_repeat or delivery.is_redelivery or is_copy):
                        rule = "delivered twice"
                elif message.ack and subscription.is_ordered and not delivery.is_redelivery:
                    if number < latest.setdefault(stream(message), number):
                        rule = "out of order"
                    else:
                        latest[stream(message)] = number
                seen.add(number)
                if is_copy:
                    copied.add((subscription.clients[0], number))
                if rule:
                    yield Finding(rule, victim, f"at {delivery.at:.2f}: {describe(message)}")

    def logs(self) -> Iterator[Finding]:
        """Every broker has each stored message once, in order, and wherever it has been seen."""
        for topic, copies in self.history.logs.items():
            written = [it for it in self.messages if it.topic == topic and it.ack is Ack.STORED]
            sightings = {(it.position, it.body) for it in written if it.position}
            sightings |= {
                (delivery.position, delivery.body)
                for subscription, delivered in self.delivered
                if subscription.topics == [topic]
                for delivery in delivered
                if delivery.position
            }
            sightings |= {entry for log in copies.values() for entry in log.items()}
            for broker, log in copies.items():
                victim = f"{topic} at {broker}"
                for position, body in sorted(sightings):
                    if log.get(position) != body:
                        detail = f"{body} was at {position}, which has {log.get(position)}"
                        yield Finding("not at its offset", victim, detail)
                for body, count in collections.Counter(log.values()).items():
                    if count > 1 or body not in self.number:
                        yield Finding("stored more often than sent", victim, body)
                positions = {body: position for position, body in log.items()}
                latest: dict[tuple[str, int], int] = {}
                for message in written:
                    if (place := positions.get(message.body)) is None:
                        yield Finding("missing from the log", victim, describe(message))
                    elif place.offset < latest.get((message.publisher, place.partition), 0):
                        yield Finding("stored out of order", victim, describe(message))
                    else:
                        latest[message.publisher, place.partition] = place.offset

    def stalls(self) -> Iterator[Finding]:
        """After the faults, a message of each publisher arrives, and each subscriber gets one."""
        fresh = {it.body: it for it in self.messages if it.sent > self.history.healed and it.ack}
        working = set()
        for subscription, delivered in self.delivered:
            for delivery in delivered:
                if message := fresh.get(delivery.body):
                    working |= {message.publisher, *subscription.clients}
        for client in self.history.publishers | self.history.subscribers:
            if client not in working:
                yield Finding("stalled", client, "it has got nothing done since the faults ended")

    def work(self) -> dict[str, int]:
        """For each kind of client, what it sent, or got as promised, before the faults ended."""
        history = self.history
        counts = dict.fromkeys([*history.publishers.values(), *history.subscribers.values()], 0)
        for message in self.messages:
            counts[history.publishers[message.publisher]] += message.acked < history.healed
        for subscription, delivered in self.delivered:
            bodies = {it.body for it in delivered if it.at < history.healed}
            if subscription.promise is not Promise.BEST_EFFORT:
                bodies &= {message.body for message in history.owed(subscription)}
            counts[history.subscribers[subscription.clients[0]]] += len(bodies)
        return counts

    def idle_kinds(self) -> Iterator[Finding]:
        faults = self.history.faults
        minutes = max(fault.ended for fault in faults) / 60 if faults else 0
        least = round(LEAST_PER_MINUTE * max(1, minutes))
        for kind, count in self.work().items():
            if count < least:
                yield Finding("too little done", kind, f"{count} messages, of at least {least}")
        for promise in (Promise.LIVE, Promise.DURABLE):
            made = (it.since for it, _ in self.delivered if it.promise is promise)
            if not any(map(self.history.is_during_fault, made)):
                yield Finding("too little done", promise.value, "nobody subscribed during a fault")

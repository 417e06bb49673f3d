"""Prints how a campaign went, and saves its history."""

import collections
import dataclasses
import json
import logging
import sys
import time
from pathlib import Path

from campaign.checker import Checker
from campaign.history import Finding, History, Promise

VICTIMS_SHOWN, DETAILS_SHOWN = 8, 5


def start_log(history: History, folder: Path) -> None:
    """The file has all that the clients do, in the brokers' UTC too. The faults are printed."""

    def stamp(record: logging.LogRecord) -> bool:
        record.second = history.now()
        return True

    file, screen = logging.FileHandler(folder / "clients.log"), logging.StreamHandler(sys.stdout)
    logging.Formatter.converter = time.gmtime
    file.setFormatter(logging.Formatter("%(asctime)s %(second)8.2f %(name)s %(message)s"))
    screen.setFormatter(logging.Formatter("%(second)8.2f  %(message)s"))
    screen.setLevel(logging.WARNING)
    for handler in (file, screen):
        handler.addFilter(stamp)
    logging.basicConfig(level=logging.INFO, handlers=[file, screen])
    logging.getLogger("pika").setLevel(logging.CRITICAL)


def print_work(history: History) -> None:
    print("\nMessages that were sent or received while the faults went on:")
    for kind, count in Checker(history).work().items():
        print(f"{count:9}  {kind}")
    answers = collections.Counter(message.ack.name.lower() for message in history.messages)
    print(f"\nAcknowledgements of {len(history.messages)} messages: {dict(answers)}")
    print(f"Counters were raised {len(history.counts)} times by conditional writes.")
    for promise in (Promise.LIVE, Promise.DURABLE):
        made = [it for it in history.subscriptions if it.promise is promise and it.broker]
        in_faults = sum(history.is_during_fault(it.since) for it in made)
        owed = sum(len(history.owed(it)) for it in made)
        missing = sum(len(history.undelivered(it)) for it in made)
        print(
            f"{len(made)} {promise.value} subscriptions, {in_faults} of them made during a fault, "
            f"were owed {owed} messages, and got {owed - missing}."
        )


def timeline(history: History) -> list[str]:
    return [f"{it.began:8.2f} to {it.ended:7.2f}  {it.what}" for it in history.faults]


def outline(findings: list[Finding], victims: int | None, details: int | None) -> list[str]:
    """By rule and victim, with at most so many of each."""
    rules: dict[str, dict[str, list[str]]] = {}
    for finding in findings:
        rules.setdefault(finding.rule, {}).setdefault(finding.victim, []).append(finding.detail)
    lines = []
    for rule, cases in rules.items():
        lines.append(f"\n{rule.upper()}: {sum(map(len, cases.values()))}, for {len(cases)}")
        for victim, texts in list(cases.items())[:victims]:
            lines += [f"  {victim}: {len(texts)}", *(f"    {text}" for text in texts[:details])]
    return lines


def print_failure(history: History, findings: list[Finding]) -> None:
    print("\nFaults:", *timeline(history), sep="\n")
    print(*outline(findings, VICTIMS_SHOWN, DETAILS_SHOWN), sep="\n")


def save_findings(history: History, findings: list[Finding], folder: Path) -> None:
    lines = timeline(history) + outline(findings, None, None)
    (folder / "findings.txt").write_text("\n".join(lines) + "\n")


def save(history: History, findings: list[Finding], folder: Path) -> None:
    save_findings(history, findings, folder)
    for name, records in (("messages", history.messages), ("subscriptions", history.subscriptions)):
        with (folder / f"{name}.jsonl").open("w") as file:
            file.writelines(
                json.dumps(dataclasses.asdict(it), default=str) + "\n" for it in records[:]
            )

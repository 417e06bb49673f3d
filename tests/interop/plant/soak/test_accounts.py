"""The ledger passes sound journals, and names what is wrong with each doctored one."""

import pytest

from campaign.history import History
from plant.soak.accounts import MAX_DELAY, Ledger
from plant.soak.journal import Name

SENT = [f"0 {event} command:d1 {n}" for n in (0, 1) for event in ("sent", "acknowledged")]


def got(number, marked=0, at=1, reader="d1"):
    return f"{at} got command:d1 {number} {reader} {marked} -"


@pytest.mark.parametrize(
    ("lines", "rules"),
    [
        ([got(0), got(1)], []),
        ([got(0), got(1), got(0, marked=1)], []),
        (["0 sent command:d1 0", got(0), got(1), got(0)], []),
        ([got(1)], ["lost"]),
        ([got(0), got(1), got(1)], ["repeated"]),
        ([got(1), got(0, marked=1)], ["reordered"]),
        ([got(0), got(1), got(2)], ["stray"]),
        ([got(0), got(1), got(1, reader="d2")], ["stray"]),
        ([got(0), got(1, at=MAX_DELAY + 1)], ["late"]),
        ([got(0), got(1), "0 sent command:d1 2"], ["never-ending"]),
    ],
)
def test_the_ledger_names_the_broken_rule(tmp_path, lines, rules):
    (tmp_path / "a.journal").write_text("\n".join(SENT + lines) + "\n0 got half a li")
    ledger = Ledger(tmp_path, History()).update()
    owed = [("d1", name) for name in ledger.acknowledged]
    findings = ledger.account("devices", owed, ledger.arrivals).findings + ledger.unanswered()
    assert [it.rule for it in findings] == rules


def test_a_damaged_body_is_not_taken_for_its_message():
    name = Name("reading:d1", 7)
    assert Name.of(name.body()) == name
    assert Name.of(name.body()[:-1]) != name

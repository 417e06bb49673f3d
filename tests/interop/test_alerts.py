"""The alert rules and the dashboard of deploy/, checked by Prometheus's own promtool."""

import json
import re
import subprocess

from cluster import ROOT
from sites import rest, series

RULES, DASHBOARD = ROOT / "deploy/alerts.yaml", ROOT / "deploy/grafana.json"


def promtool(*words, **options):
    done = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_is_raised_by_its_trouble_alone():
    tests = ROOT / "deploy/alerts.test.yaml"
    promtool("test", "rules", tests)
    alerts = re.findall(r"alert: (\w+)", RULES.read_text())
    assert alerts == re.findall(r"alertname: (\w+)", tests.read_text())


def test_the_dashboard_has_valid_queries(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": "panel", "expr": it.replace("$__rate_interval", "1m")} for it in queries]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", "--lint=none", tmp_path / "rules")


def test_a_broker_has_every_series_that_they_name(site, amqp):
    (node,) = site(1)
    amqp(node).queue_declare("jobs", durable=True)
    promtool("check", "metrics", input=rest(node, "GET", "/metrics").text)
    named = set(re.findall(r"trefoil_(\w+)", RULES.read_text() + DASHBOARD.read_text()))
    offered = {it.partition("{")[0] for it in series(node)}
    assert named - offered == {"certificate_expiry_timestamp_seconds"}, "which needs TLS"

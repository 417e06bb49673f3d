"""The REST API, which owes nothing to the libraries."""

import json
import urllib.parse
import urllib.request

from cluster import PATIENCE


def call(node, method, topic, rest="", body=None, kind="topics"):
    url = f"http://{node.address}/{kind}/{urllib.parse.quote(topic, safe='')}{rest}"
    request = urllib.request.Request(url, body and json.dumps(body).encode(), method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE) as answer:
        return json.load(answer)


def join_work_queue(node, topic):
    return call(node, "POST", topic, body={"queue": {}}, kind="subscriptions")["consumer"]

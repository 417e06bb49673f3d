"""The REST API, which owes nothing to the libraries."""

import json
import urllib.parse
import urllib.request

from cluster import PATIENCE


def call(node, method, topic, rest="", body=None):
    url = f"http://{node.address}/topics/{urllib.parse.quote(topic, safe='')}{rest}"
    request = urllib.request.Request(url, body and json.dumps(body).encode(), method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE) as answer:
        return json.load(answer)

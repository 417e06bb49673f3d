"""The web console in a browser, watched for anything that a page must never do."""

import contextlib
import json
import urllib.parse
import urllib.request

from playwright.sync_api import expect

from cluster import PATIENCE

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 720}
VIEWS = {
    "": "Network",
    "topics": "Topics",
    "watch": "Watching #",
    "storage": "Storage",
    "queues": "Queues",
    "exchanges": "Exchanges",
    "bindings": "Bindings",
    "clients": "Clients",
    "metrics": "Metrics",
    "users": "Users",
}
REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
    console.error(`violation of ${event.violatedDirective}: ${event.sample}`))"""


def rest(node, method, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{node.address}{path}", data, method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE) as answer:
        return json.load(answer)


def topic_path(topic):
    return f"/topics/{urllib.parse.quote(topic, safe='')}"


def store(node, topic, *messages, partitions=1):
    """Makes a durable topic with these messages."""
    rest(node, "POST", topic_path(topic), {"partitions": partitions})
    if messages:
        rest(node, "POST", topic_path(topic), [{"message": message} for message in messages])


class Console:
    """Has every method of Playwright's page too."""

    def __init__(self, page, node, origin=None):
        self.page = page
        self.origin = origin or f"{'https' if node.ca else 'http'}://{node.address}"
        self.faults = []
        page.set_default_timeout(PATIENCE * 1000)
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("pageerror", lambda error: self.faults.append(f"exception: {error}"))
        page.on("console", self._logged)
        page.on("request", self._requested)
        page.on("dialog", lambda alert: (self.faults.append("a script ran"), alert.dismiss()))

    def __getattr__(self, name):
        return getattr(self.page, name)

    def _logged(self, entry):
        # Chromium logs each refusal of the API, and scenarios provoke those.
        refusal = entry.text.startswith("Failed to load resource")
        if entry.type in ("error", "warning") and not refusal:
            self.faults.append(entry.text)

    def _requested(self, request):
        if not request.url.removeprefix("blob:").startswith(f"{self.origin}/"):
            self.faults.append(f"a request for {request.url}")

    def show(self, view, **parameters):
        self.page.goto(f"{self.origin}/#/{view}?{urllib.parse.urlencode(parameters)}")
        return self

    def watch(self, view, **parameters):
        """Returns once the subscription is in force."""
        self.show(view, **parameters)
        expect(self.state).to_have_text("Live")
        return self

    def log_in(self, login):
        form = self.page.get_by_role("dialog", name="Log in")
        form.get_by_label("User").fill(login.user)
        form.get_by_label("Password", exact=True).fill(login.password)
        self.page.keyboard.press("Enter")
        return self

    def button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def row(self, text):
        return self.rows.filter(has_text=text)

    def cells(self, title, row=None):
        """Those of one column, in all rows or in those with some text."""
        return (self.row(row) if row else self.rows).locator(f'td[data-title="{title}"]')

    def sort(self, title):
        self.page.locator("main thead").get_by_role("button", name=title, exact=True).click()

    def answers(self, path):
        """Returns once a further answer has been drawn, which the one after it shows."""
        for _ in range(2):
            self.page.wait_for_event("response", lambda response: path in response.url)

    def submit(self, verb, **fields):
        """Fills in the open dialog. An underscore in a label stands for a space."""
        for label, value in fields.items():
            self.dialog.get_by_label(label.replace("_", " "), exact=True).fill(value)
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    @property
    def rows(self):
        return self.page.locator("main tbody tr")

    @property
    def bodies(self):
        return self.page.locator(".messages .body")

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    @property
    def problem(self):
        return self.dialog.get_by_role("alert")

    @property
    def toast(self):
        return self.page.locator("#toasts")

    @property
    def heading(self):
        return self.page.get_by_role("heading", level=1)

    @property
    def state(self):
        return self.page.locator("main").get_by_role("status")


@contextlib.contextmanager
def console(browser, node, origin=None, **options):
    """An exception, a violation of the policy or a request to elsewhere fails the scenario."""
    # A browser cannot be given an authority for one context.
    defaults = {"viewport": DESKTOP, "ignore_https_errors": bool(node.ca)}
    with contextlib.closing(browser.new_context(**defaults | options)) as context:
        opened = Console(context.new_page(), node, origin)
        yield opened
        assert opened.faults == []

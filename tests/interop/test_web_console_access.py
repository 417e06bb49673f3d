"""The web console by keyboard, on a phone, in the dark and as an installed app."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

import browser
from web_page import DESKTOP, PHONE, VIEWS, rest, store, topic_path

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
# The texts of the cells that are hidden or beyond the edge of the window.
OUT_OF_VIEW = """[...document.querySelectorAll("td[data-title]:has(> div:not(:empty))")]
    .filter((cell) => !cell.offsetWidth || cell.getBoundingClientRect().right > innerWidth
        || cell.closest(".scroll").scrollWidth > cell.closest(".scroll").clientWidth)
    .map((cell) => cell.dataset.title)"""
LIGHT, DARK = "rgb(244, 246, 245)", "rgb(14, 20, 19)"


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab does not reach {target}")


def test_the_keyboard_alone_finds_a_topic_and_publishes(web, a, name):
    store(a, name)
    page = web(a).show("")
    keys = page.keyboard
    keys.press("6")
    expect(page.heading).to_have_text("Metrics")
    keys.press("?")
    expect(page.dialog).to_contain_text("Keyboard shortcuts")
    keys.press("Escape")
    keys.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    keys.type(name)
    expect(page.get_by_text("1 topic found")).to_be_visible()
    link = page.get_by_role("link", name=name)
    tab_to(page, link)
    page.answers("/api/topics")
    expect(link).to_be_focused()

    keys.press("Enter")
    expect(page.state).to_have_text("Live")
    tab_to(page, page.button("Publish"))
    keys.press("Enter")
    keys.type("typed 123")
    keys.press("Control+Enter")
    expect(page.dialog).to_be_hidden()
    expect(page.button("Publish")).to_be_focused()
    tab_to(page, page.locator(".messages button"))
    expect(page.state).to_have_text("Paused")
    keys.press("Enter")
    expect(page.dialog.locator("pre")).to_have_text("typed 123")


@pytest.mark.parametrize("size", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_every_view_fits_with_all_its_columns(web, mqtt, amqp, a, name, size):
    long = name + "w" * 120
    store(a, long, "m" * 5000)
    rest(a, "PUT", f"{topic_path(long)}/commit?group={long}&partition=0&offset=0")
    mqtt(a, client_id=long).subscribe(long)
    channel = amqp(a)
    channel.queue_declare(long, durable=True, arguments={"x-dead-letter-exchange": ""})
    channel.exchange_declare(f"x{long}", auto_delete=True)
    channel.queue_bind(long, f"x{long}", long)
    page = web(a, viewport=size, is_mobile=size == PHONE)
    places = [(view, title, {}) for view, title in VIEWS.items()]
    places += [("topic", long, {"id": long, "tab": tab}) for tab in ("", "partitions", "stored")]
    for view, title, parameters in places:
        page.show(view, **parameters)
        expect(page.heading).to_have_text(title)
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate(OVERFLOW) == 0, view
        assert page.evaluate(OUT_OF_VIEW) == [], view
        for link in page.get_by_role("navigation", name="Sections").get_by_role("link").all():
            expect(link).to_be_in_viewport(ratio=1)
    page.bodies.click()
    expect(page.dialog).to_be_in_viewport(ratio=1)


def test_a_phone_shows_an_address_with_its_port(web, a, name):
    store(a, name)
    leader = web(a, viewport=PHONE).show("topic", id=name, tab="partitions").cells("Leader")
    expect(leader).to_have_text(re.compile(r":\d+$"))
    assert leader.locator("bdi").evaluate("it => it.scrollWidth <= it.clientWidth")


@browser.chromium_only("Playwright cannot tap in Firefox")
def test_a_chart_is_read_by_touch(web, a):
    page = web(a, viewport=PHONE, is_mobile=True, has_touch=True).show("metrics")
    page.answers("/api/overview")
    page.locator(".plot").first.tap()
    page.answers("/api/overview")
    expect(page.locator(".legend time")).to_have_count(1)
    page.heading.tap()
    expect(page.locator(".legend time")).to_have_count(0)


IN_THE_DARK = pytest.param("dark", DARK, marks=browser.chromium_only("Firefox emulates no scheme"))


@pytest.mark.parametrize(("scheme", "colour"), [("light", LIGHT), IN_THE_DARK])
def test_the_theme_follows_the_system_until_one_is_chosen(web, a, scheme, colour):
    page = web(a, color_scheme=scheme).show("")
    expect(page.locator("html")).to_have_css("background-color", colour)
    page.button("Theme: System").click()
    expect(page.locator("html")).to_have_css("background-color", LIGHT)
    page.button("Theme: Light").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", DARK)


@browser.chromium_only("it asks Chromium's own tools")
def test_chromium_finds_it_installable(a, tmp_path, engine):
    # A private window, which the other scenarios use, installs nothing.
    context = engine.browser_type.launch_persistent_context(tmp_path, **browser.options())
    with contextlib.closing(context):
        page = context.new_page()
        page.goto(f"http://{a.address}/")
        tools = context.new_cdp_session(page)
        assert tools.send("Page.getAppManifest")["errors"] == []
        assert tools.send("Page.getInstallabilityErrors")["installabilityErrors"] == []


def test_odd_addresses_are_explained(web, a):
    page = web(a)
    for view in ("nowhere", "constructor"):
        expect(page.show(view).get_by_text("No such page")).to_be_visible()
    expect(page.show("topic").heading).to_have_text("Topics")
    expect(page.show("topic", id="a/#").get_by_text("No such topic")).to_be_visible()
    expect(page.show("topics", storage="tape").get_by_role("alert")).to_contain_text(
        "live, memory or durable"
    )
    expect(page.show("exchanges", offset="5000").row("(default)")).to_be_visible()


def test_a_refusal_takes_the_place_of_loading(web, a, name):
    page = web(a)
    refusal = {"ok": False, "error": "the broker is stopping"}
    page.route("**/api/topics?*", lambda route: route.fulfill(status=503, json=refusal))
    for view in ("topics", "topic"):
        expect(page.show(view, id=name).heading).to_have_text(name if view == "topic" else "Topics")
        expect(page.get_by_role("alert")).to_have_text("The broker is stopping.")
        expect(page.locator(".loading")).to_have_count(0)

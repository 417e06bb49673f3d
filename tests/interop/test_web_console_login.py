"""The web console of a broker with users, over HTTPS."""

import json

import pytest
from playwright.sync_api import expect

from secured_cluster import Login, request
from web_page import PHONE, VIEWS, topic_path


@pytest.fixture
def node(secured):
    return secured.nodes[0]


@pytest.fixture
def user(secured, name):
    return secured.add_user(publish=[f"{name}/#"], subscribe=[f"{name}/#"])


@pytest.fixture
def topics(secured, node, name):
    """Two durable ones: the first is the user's."""
    made = f"{name}/mine", f"{name}-theirs"
    for topic in made:
        answer = request(node, secured.admin, "POST", topic_path(topic), '{"partitions": 1}')
        assert answer.status == 201, answer.text
    return made


def form(page):
    return page.get_by_role("dialog", name="Log in")


def enter(page, login):
    page.log_in(login)
    expect(page.button("Log out")).to_be_visible()
    return page


def test_a_broker_without_users_asks_for_nothing(web, a):
    page = web(a).show("")
    expect(page.heading).to_have_text("Network")
    expect(form(page)).to_have_count(0)
    expect(page.button("Log out")).to_have_count(0)


def test_a_login_leads_to_the_view_asked_for_and_outlasts_a_reload(web, secured, node, topics):
    page = web(node).show("topic", id=topics[0])
    expect(form(page).get_by_label("User")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    enter(page, secured.admin)
    expect(page.heading).to_have_text(topics[0])
    expect(page.state).to_have_text("Live")
    page.reload()
    expect(page.button("Delete")).to_be_visible()
    expect(page.locator("#account")).to_contain_text(secured.admin.user)

    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Strict")
    kept = page.evaluate("JSON.stringify([localStorage, sessionStorage, location.href])")
    assert secured.admin.password not in kept + json.dumps(cookie)


def test_a_wrong_password_is_told_and_can_be_mended(web, node, user):
    page = web(node, viewport=PHONE).show("topics")
    page.log_in(user._replace(password="wrong"))
    expect(form(page).get_by_role("alert")).to_have_text("Wrong user or password.")
    expect(page.button("Log in")).to_be_in_viewport(ratio=1)
    page.keyboard.type(user.password)
    page.keyboard.press("Enter")
    expect(page.heading).to_have_text("Topics")
    expect(page.button("Log out")).to_be_in_viewport(ratio=1)


def test_logging_out_ends_the_session_at_the_broker_and_in_other_tabs(web, node, user):
    page = enter(web(node).show("topics"), user)
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.get_by_role("heading", level=1)).to_have_text("Topics")
    [cookie] = page.context.cookies()
    header = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert request(node, None, "GET", "/topics", headers=header).status == 200

    page.button("Log out").click()
    expect(form(page).get_by_label("User")).to_have_value("")
    expect(form(other)).to_contain_text("Your session has ended")
    assert request(node, None, "GET", "/topics", headers=header).status == 401


def test_an_ended_session_asks_again_and_keeps_what_was_typed(web, node, user, topics):
    page = enter(web(node).show("topic", id=topics[0]), user)
    page.button("Publish").click()
    page.keyboard.type("a draft")
    page.context.clear_cookies()
    expect(form(page)).to_contain_text("Your session has ended")
    expect(form(page).get_by_label("Password")).to_be_focused()
    expect(page.locator("main")).to_be_empty()

    enter(page, user)
    expect(page.state).to_have_text("Live")
    expect(page.dialog.get_by_label("Message")).to_have_value("a draft")
    page.submit("Publish")
    expect(page.bodies).to_have_text("a draft")
    expect(page.locator("#offline")).to_be_hidden()


def test_a_removed_user_is_put_out_and_leaves_nothing_to_the_next(web, secured, node, user, topics):
    page = enter(web(node).show("topic", id=topics[0]), user)
    page.button("Publish").click()
    secured.remove_user(user)
    expect(form(page)).to_contain_text("Your session has ended")
    enter(page, secured.admin)
    expect(page.locator("#account")).to_contain_text(secured.admin.user)
    expect(page.dialog).to_have_count(0)


def test_a_user_sees_and_does_only_what_the_rights_cover(web, node, user, topics, name):
    mine, theirs = topics
    page = enter(web(node).show("topics", search=name), user)
    expect(page.row(mine)).to_be_visible()
    expect(page.rows).to_have_count(1)
    page.button("New topic").click()
    page.submit("Create", Name=f"{theirs}-too")
    expect(page.dialog.get_by_role("alert")).to_contain_text("may not")

    expect(page.show("topic", id=theirs).get_by_text("your rights do not cover")).to_be_visible()
    expect(page.show("watch", pattern="#").get_by_role("alert")).to_contain_text("may not")
    page.watch("topic", id=mine)
    expect(page.button("Publish")).to_be_visible()
    expect(page.button("Delete")).to_have_count(0)
    expect(page.show("clients").get_by_text("This list is for admins")).to_be_visible()


def test_a_publisher_sees_a_healthy_topic_and_nothing_that_takes_reading(
    web, secured, node, topics, name
):
    page = enter(web(node).show("storage", search=name), secured.add_user(publish=[f"{name}/#"]))
    expect(page.cells("Leaders")).to_have_text("1 broker")
    expect(page.cells("Groups")).to_have_text("not yours to see")
    page.show("topic", id=topics[0])
    expect(page.cells("Next offset")).to_have_text("0")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator(".heading button")).to_have_text(["Publish"])
    expect(page.show("topics").locator(".heading button")).to_have_text(["New topic"])


def test_a_reader_is_offered_no_change_and_sees_only_its_part_of_the_tree(
    web, mqtt, amqp, secured, node, topics, name
):
    admin, channel = mqtt(node, login=secured.admin), amqp(node, login=secured.admin)
    for topic in ("a/secret", "b/heat", "b/secret"):
        admin.publish(f"{name}/{topic}", "20", retain=True)
    channel.queue_declare(name, durable=True)
    channel.exchange_declare(name, durable=True)
    rights = [f"{name}/+/heat", topics[0], name, f"$queue/{name}"]
    page = enter(web(node).show("topics", search=name), secured.add_user(subscribe=rights))
    expect(page.locator(".tree li > div")).to_contain_text([name, "b", "heat"])
    expect(page.locator(".tree li")).to_have_count(3)
    expect(page.locator(".heading button")).to_have_text(["Watch a pattern"])
    page.get_by_role("link", name="heat").click()
    expect(page.locator(".heading button")).to_have_text(["Another pattern"])
    with page.expect_response("**/api/rights/*"):
        page.bodies.click()
    page.answers("/api/overview")
    expect(page.dialog.get_by_role("button")).to_have_text(["Save", "Close"])

    page.watch("topic", id=topics[0])
    expect(page.locator(".heading button")).to_have_count(0)
    for view, offered in [("queues", ["New queue"]), ("exchanges", [])]:
        expect(page.show(view, search=name).heading).to_have_text(view.title())
        expect(page.rows).to_have_count(1)
        expect(page.locator("main :is(.heading, tbody) button")).to_have_text(offered)


def test_no_view_fails_for_a_user_without_rights(web, secured, node):
    page = enter(web(node).show(""), secured.add_user())
    for view in VIEWS.keys() - {"watch"}:
        expect(page.show(view).heading).to_have_text(VIEWS[view])
        expect(page.locator(".loading")).to_have_count(0)
        expect(page.get_by_role("alert")).to_have_count(0)


def test_an_admin_adds_changes_and_removes_a_user(web, secured, node, topics, name):
    login, other = Login(name, "a new password"), secured.nodes[1]

    def status(method, body=None):
        return request(other, login, method, topic_path(topics[0]), body).status

    page = enter(web(node).show("users", search=name), secured.admin)
    page.button("New user").click()
    page.submit("Create", Name=secured.admin.user)
    expect(page.problem).to_contain_text("exists already")
    page.submit("Create", Name=f" {name} ", Password=login.password, May_publish=f"{name}/#")
    expect(page.cells("May publish")).to_have_text(f"{name}/#")
    assert (status("POST", '{"message": "x"}'), status("GET")) == (200, 403)

    page.button(f"Change {name}").click()
    page.submit("Save", May_publish="", May_subscribe=f"{name}/#", Connections="5")
    expect(page.cells("Limits")).to_have_text("5 connections")
    assert (status("POST", '{"message": "x"}'), status("GET")) == (403, 200)
    for line in ("GET users", "POST users", f"DELETE users?name={name}", "DELETE clients/1-1"):
        method, path = line.split()
        assert request(other, login, method, f"/console/api/{path}").status == 403, line

    page.button(f"Delete {name}").click()
    page.submit("Delete")
    expect(page.rows).to_have_count(0)
    assert status("GET") == 401


def test_a_users_name_stays_text(web, secured, node, name):
    login = secured.add_user(f"<img src=x>{name}")
    page = enter(web(node).show(""), login)
    expect(page.locator("#account")).to_have_text(login.user)


def test_over_plain_http_the_form_sends_nothing_unless_that_is_allowed(web, secured, node):
    page = web(node)
    page.add_init_script("Object.defineProperty(window, 'isSecureContext', {value: false})")
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.show("").log_in(secured.admin)
    consent = form(page).get_by_label("Allow plaintext password")
    expect(consent).to_be_focused()
    assert not posts
    consent.check()
    enter(page, secured.admin)

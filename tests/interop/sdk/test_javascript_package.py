"""The npm package, installed outside the checkout: its examples, its types and its own tests."""

import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

import cluster as servers
from sdk.npm_package import SOURCE, npm, project, serving


def run(*command, **environment):
    options = {"capture_output": True, "text": True, "timeout": 5 * servers.PATIENCE}
    done = subprocess.run(command, cwd=project(), env={**os.environ, **environment}, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_runs_in_a_new_project_and_exits_by_itself(a, tmp_path):
    npm("init", "--yes", cwd=tmp_path)
    npm("install", *project().parent.glob("source/*.tgz"), cwd=tmp_path)
    example = shutil.copy(SOURCE / "examples/tour.mjs", tmp_path)
    lines = run("node", example, a.address).splitlines()
    assert lines == ["plant/boiler/heat 71.5 C", 'shop/orders {"item":"tea"}']


@pytest.mark.parametrize("licence", ["LICENSE-APACHE", "LICENSE-MIT"])
def test_it_ships_the_licence(licence):
    shipped = project() / "node_modules/trefoil" / licence
    assert shipped.read_text() == (servers.ROOT / licence).read_text()


def test_the_readme_shows_the_example():
    assert (SOURCE / "examples/tour.mjs").read_text() in (SOURCE / "README.md").read_text()


@pytest.mark.parametrize(
    "options",
    ["--module nodenext", "--module preserve --customConditions browser"],
    ids=["node", "bundler"],
)
def test_a_users_typescript_is_checked_against_it(options):
    tsc = project().parent / "source/node_modules/.bin/tsc"
    strict = "--noEmit --strict --target es2022 --lib es2022 --skipDefaultLibCheck"
    run(tsc, *strict.split(), *options.split(), "typed-use.ts")


def test_its_own_tests_pass(a):
    report = run("node", "--test", "--test-reporter=tap", "library.test.js", BROKER=a.address)
    assert re.search(r"^# pass [1-9]", report, re.MULTILINE)


def test_two_pages_chat_through_different_brokers(a, b, engine, stack):
    origin = stack.enter_context(serving(project()))
    context = stack.enter_context(engine.new_context())
    first, second = context.new_page(), context.new_page()
    for page, broker in (first, a.address), (second, f"ws://{b.address}"):
        page.goto(f"{origin}/chat.html?broker={broker}")
        expect(page.get_by_role("status")).to_have_text("Connected")
    first.get_by_label("Message").fill("<b>héllo</b>")
    first.keyboard.press("Enter")
    expect(second.get_by_role("listitem")).to_have_text("<b>héllo</b>")


def test_a_page_of_an_origin_that_is_not_allowed_is_told_the_remedy(engine, stack):
    broker, *_ = stack.enter_context(servers.trefoil())
    origin = stack.enter_context(serving(project()))
    page = stack.enter_context(engine.new_page())
    page.goto(f"{origin}/chat.html?broker={broker.address}")
    expect(page.get_by_role("status")).to_contain_text("--allow-origin")

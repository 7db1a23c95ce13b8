"""The HTML report, in the Chromium that is on PATH."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from pytest_cassette_llm.report.report_files import write_report
from pytest_cassette_llm.report.schema import report_of
from tests.support.calls import MARKUP, assistant, chat, exchange, row, user

NAMES = "#tests .name > button"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report offline. No test may cause an error, or a request for anything else."""
    context = browser.new_context(offline=True)
    page, trouble, path = context.new_page(), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.url == path.as_uri() or trouble.append(sent.url))

    def open_(rows=None):
        if rows is not None:
            write_report(path, report_of(rows))
        page.goto(path.as_uri())
        return page

    yield open_
    context.close()
    assert trouble == []


@pytest.fixture
def page(visit):
    later = chat([user("Capital of France?"), assistant("Paris"), user("And of Peru?")])
    talk = exchange(chat("Capital of France?"), "Paris"), exchange(later, "Lima", tokens=60)
    return visit(
        [
            {**row("test_talk", *talk, threshold=0.1), "outcome": "failed"},
            row("test_big", exchange(chat(model="homemade"), tokens=1000)),
            row("test_silent", exchange(chat(stream=True))),
        ]
    )


def test_the_totals_say_what_they_leave_out(page):
    figures = ["4", "1,091", "21", "$0.00012+", "-97.0%"]
    expect(page.locator("#totals .figure")).to_have_text(figures)
    expect(page.locator("#notes")).to_contain_text("1 call with no known price: homemade")
    expect(page.locator("#notes")).to_contain_text("1 call with no usage")
    expect(page.locator("#tests tr", has_text="test_big")).to_contain_text("unknown")


@pytest.mark.parametrize("as_drift", [False, True])
def test_a_call_lies_in_the_band_if_it_is_within_the_threshold(page, as_drift):
    page.fill("#filter", "talk")
    page.set_checked("#as-drift", as_drift)
    in_band = """dots => dots.map(dot => [dot.getAttribute("class"), document.querySelector(".band")
        .isPointInFill(new DOMPoint(dot.cx.baseVal.value, dot.cy.baseVal.value))])"""
    assert page.locator("#accuracy circle").evaluate_all(in_band) == [
        ["within", True],
        ["over", False],
    ]
    expect(page.locator("#accuracy")).to_contain_text("threshold ±10%")


def test_growth_rises_and_leads_to_the_transcript(page):
    first, second = (dot.bounding_box() for dot in page.locator("#growth circle").all())
    assert first["x"] < second["x"]
    assert first["y"] > second["y"]
    page.locator("#growth circle").last.click()
    turns = ["Capital of France?", "Paris", "And of Peru?", "Lima"]
    expect(page.locator(".said")).to_have_text(turns)


def test_sorting_and_filtering(page):
    names = page.locator(NAMES)
    expect(names).to_have_text(["test_big", "test_talk", "test_silent"])
    page.get_by_role("button", name="Tokens in").click()
    expect(names).to_have_text(["test_talk", "test_big", "test_silent"])
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Tokens in")
    for words, found in ("LIMA peru", ["test_talk"]), ("homemade", ["test_big"]), ("zzz", []):
        page.fill("#filter", words)
        expect(names).to_have_text(found)
    page.fill("#filter", "")
    for only, found in ("failed", "test_talk"), ("over", "test_talk"), ("unchecked", "test_silent"):
        page.select_option("#only", only)
        expect(names).to_have_text([found])


def test_by_keyboard(page):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("s => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#filter")
    page.keyboard.type("gpt")
    tab_to("thead button")
    page.keyboard.press("Enter")
    expect(page.locator(NAMES)).to_have_text(["test_silent", "test_talk"])
    tab_to("[title=test_talk]")
    page.keyboard.press("Space")
    expect(page.get_by_text("Lima")).to_be_visible()
    expect(page.locator(":focus")).to_have_attribute("aria-expanded", "true")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Lima")).to_be_hidden()


def test_light_and_dark(page):
    def is_dark():
        colours = page.evaluate("s = getComputedStyle(document.body), [s.backgroundColor, s.color]")
        back, front = (int(colour[4:].partition(",")[0]) for colour in colours)
        assert abs(back - front) > 180
        return back < front

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def test_a_narrow_screen_does_not_scroll_sideways(page):
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_markup_is_only_text(visit):
    tools = [{"function": {"name": MARKUP, "description": MARKUP}}]
    call = exchange(chat(MARKUP, model=MARKUP, tools=tools, user=MARKUP), MARKUP)
    change = {"change": "changed", "call": 1} | dict.fromkeys(
        ("request", "path", "old", "new"), MARKUP
    )
    page = visit([{**row(MARKUP, call, call), "comparison": {"same": 0, "changes": [change]}}])
    page.click(NAMES)
    assert page.locator(".said > .words").all_text_contents()[1:] == [MARKUP] * 3
    assert page.locator("img, b, a, main script").count() == 0
    assert page.evaluate("window.ran") is None


def test_an_empty_report(visit):
    page = visit([])
    expect(page.locator("#totals .figure").first).to_have_text("0")
    expect(page.locator("#count")).to_have_text("0 of 0")


def test_5000_calls(visit):
    def calls(test, count):
        return [exchange(chat(f"Question {test}.{n}?"), tokens=20 + n) for n in range(count)]

    rows = [row(f"test_{n}", *calls(n, 4)) for n in range(1000)]
    page = visit([*rows, row("test_long", *calls("long", 1000))])
    expect(page.locator("#accuracy circle")).to_have_count(5000)
    expect(page.locator(NAMES)).to_have_count(50)
    page.locator(NAMES).first.click()
    page.locator(".detail button").click()
    expect(page.locator(".call")).to_have_count(100)
    page.click("#more")
    expect(page.locator(NAMES)).to_have_count(250)
    page.fill("#filter", "777.3?")
    expect(page.locator(NAMES)).to_have_text(["test_777"])


def test_the_page_of_a_real_run(visit, project, tmp_path):
    project.tests(f"def test_it(llm_cassette): ask({MARKUP!r})")
    project.record(f"--llm-report={tmp_path / 'report.html'}").assert_outcomes(passed=1)
    page = visit()
    page.click(NAMES)
    assert page.locator(".said").first.text_content() == MARKUP

"""How a reader gets to a call in the HTML report: by its address, a search or a point."""

import pytest
from playwright.sync_api import expect

from tests.support.calls import chat, exchange, row

NAMES = "#tests .name > button"
CHOSEN = ".call[aria-current] h3"
ODD_ID = "test_é.py::test_it[a&b=c #1+%20]"


@pytest.fixture(scope="module")
def rows():
    """The last of 61 rows has 80 calls, so both it and its last call are at first not drawn."""
    calls = [exchange(chat(f"Question {n}?"), tokens=100 + n) for n in range(1, 80)]
    calls.append(exchange(chat("hay " * 2000 + "the\nneedle"), tokens=400))
    others = [row(f"test_{n}", exchange(tokens=50_000)) for n in range(60)]
    return [*others, row(ODD_ID, *calls)]


def expect_call(page, number):
    expect(page.locator(CHOSEN)).to_have_text(f"Call {number}")
    expect(page.locator(".call[aria-current]")).to_be_in_viewport()
    expect(page.locator(".call[aria-current]")).to_be_focused()


def test_the_address_holds_the_whole_view(page):
    page.fill("#filter", '"of france"')
    page.select_option("#only", "failed")
    page.check("#as-drift")
    page.click("#tests [data-key=cost] button")
    page.click("#models [data-key=name] button")
    page.click(NAMES)
    page.get_by_role("button", name="Call 2", exact=True).click()
    address = page.evaluate("location.href")
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator("#filter")).to_have_value('"of france"')
    expect(page.locator("#only")).to_have_value("failed")
    expect(page.locator("#accuracy svg")).to_contain_text("drift")
    expect(page.locator("[aria-sort=descending]")).to_have_text("Cost")
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Model")
    expect(page.locator(NAMES)).to_have_text(["test_talk"])
    expect_call(page, 2)


def test_back_and_forward_take_one_step_for_a_typed_word(page):
    page.locator("#filter").press_sequentially("peru")
    page.click(NAMES)
    expect(page.locator(CHOSEN)).to_have_text("Call 2")
    page.evaluate("history.back()")
    expect(page.locator(".detail")).to_be_hidden()
    expect(page.locator("#filter")).to_have_value("peru")
    page.evaluate("history.back()")
    expect(page.locator("#count")).to_have_text("3 of 3")
    expect(page.locator("#filter")).to_have_value("")
    page.evaluate("history.forward()")
    expect(page.locator("#count")).to_have_text("1 of 3")
    expect(page.locator("#filter")).to_have_value("peru")


def test_a_link_reaches_a_late_call_of_a_late_test(visit, rows):
    page = visit(rows, test=ODD_ID, call=77)
    expect_call(page, 77)
    page.reload()
    expect(page.locator(CHOSEN)).to_have_text("Call 77")
    expect(page.locator(CHOSEN)).to_be_in_viewport()


def test_a_mangled_address_still_shows_the_report(visit):
    view = {"only": "constructor", "sort": "-", "models": "%", "call": "x", "test": "test_it"}
    page = visit([row("test_it", exchange())], **view)
    expect(page.locator("#only")).to_have_value("all")
    expect(page.locator(".call")).to_be_visible()


def test_a_hit_leads_to_its_call_and_is_unfolded(visit, rows):
    page = visit(rows, find='"The needle"')
    page.locator(".hits").get_by_role("button", name="call 80").click()
    expect_call(page, 80)
    expect(page.locator("mark")).to_have_text(["the needle"])
    expect(page.locator("mark")).to_be_in_viewport()


def test_what_a_search_finds(page):
    cases = {
        "/v1/chat/completions": ["test_big", "test_talk", "test_silent"],
        "stream=true": ["test_silent"],
        "france of": ["test_talk"],
        '"france of"': [],
        '"of  Peru?" talk': ["test_talk"],
        "“capital of”": ["test_talk"],
        '"capital o': ["test_talk"],
        "P.ru (": [],
    }
    for query, found in cases.items():
        page.fill("#filter", query)
        expect(page.locator(NAMES)).to_have_text(found)
    expect(page.locator("#no-tests, .empty")).to_have_text(["No test matches the filter."] * 3)


def test_a_click_near_a_point_leads_to_its_call(visit, rows):
    page = visit(rows, find="test_it")
    point = page.locator("#accuracy circle").last.bounding_box()
    page.mouse.click(point["x"] - 10, point["y"] - 5)
    expect_call(page, 80)


@pytest.mark.parametrize("plot", ["#accuracy", "#growth"])
def test_the_keyboard_reaches_each_point(visit, rows, plot):
    page = visit(rows, find="test_it")
    page.focus("#as-drift")
    for _ in range(1 if plot == "#accuracy" else 2):
        page.keyboard.press("Tab")
    expect(page.locator(f"{plot} .caption")).to_contain_text("Call 1:")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(f"{plot} .caption")).to_contain_text("Call 79:")
    page.keyboard.press("Enter")
    expect_call(page, 79)
    page.evaluate("history.back()")
    expect(page.locator(f"{plot} svg")).to_be_focused()
    expect(page.locator(f"{plot} svg")).to_be_in_viewport()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(f"{plot} .caption")).to_contain_text("Call 78:")
    page.evaluate("history.forward()")
    expect_call(page, 79)


def test_a_search_looks_only_at_what_is_shown(visit):
    def file(name, prompt):
        found = {**row(f"/corpus/{name}", exchange(chat(prompt))), "kind": "file"}
        found["calls"][0]["source"] = "file"
        return found

    page = visit([file("a.yaml", "Read this file"), file("b.yaml", "Hi")])
    for query, found in ("file", ["a.yaml"]), ("corpus", []), ("/corpus/b.yaml", ["b.yaml"]):
        page.fill("#filter", query)
        expect(page.locator(NAMES)).to_have_text(found)


def test_a_link_opens_a_test_that_its_filter_hides(visit, rows):
    page = visit(rows, find="test_1", only="failed", test=ODD_ID, call=77)
    expect_call(page, 77)
    expect(page.locator("#count")).to_have_text("0 of 61, and 1 that the link opens")
    page.select_option("#only", "all")
    expect(page.locator(NAMES)).to_have_count(11)


@pytest.mark.parametrize(
    ("marker", "number"),
    [
        ("llm_drift('1000%', under='99%')", 58),
        ("llm_budget(input_tokens=9000)", 58),
        ("llm_stable_prefix", 56),
    ],
)
def test_opening_a_failed_test_leads_to_the_call_at_fault(visit, project, tmp_path, marker, number):
    def answer(seen):
        project.server.input_tokens = 90_000 if len(project.server.seen) == 58 else 31
        return project.server.usual(seen)

    project.server.will(*[answer] * 58)
    project.tests(f"""
        @pytest.mark.{marker}
        def test_it():
            for n in range(1, 59):
                system = {{"role": "system", "content": f"It is day {{1 + (n > 55)}}."}}
                ask([system, {{"role": "user", "content": "Hi"}}])
    """)
    project.record(f"--llm-report={tmp_path / 'report.html'}").assert_outcomes(failed=1)
    page = visit()
    page.click(NAMES)
    expect_call(page, number)


def test_a_failure_that_is_in_no_call_stays_in_sight(visit, rows):
    page = visit([{**rows[-1], "outcome": "failed", "failure": "No recording for this request"}])
    page.click(NAMES)
    expect(page.locator(CHOSEN)).to_have_count(0)
    expect(page.locator(NAMES)).to_be_focused()

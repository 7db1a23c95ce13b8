"""What the HTML report shows, and how it fits the screen."""

import random

import pytest
from playwright.sync_api import expect

from pytest_cassette_llm.checks.prices import usd
from pytest_cassette_llm.report.words import drift
from tests.support.calls import MARKUP, chat, exchange, row

NAMES = "#tests .name > button"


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
    page.locator("#growth circle").last.click(force=True)
    expect(page.locator("[aria-current] h3")).to_have_text("Call 2")
    turns = ["Capital of France?", "Paris", "And of Peru?", "Lima"]
    expect(page.locator(".said")).to_have_text(turns)


def test_sorting_and_filtering(page):
    names = page.locator(NAMES)
    expect(names).to_have_text(["test_big", "test_talk", "test_silent"])
    page.locator("#tests").get_by_role("button", name="Tokens in").click()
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
    tab_to("tr:nth-child(1) .name > button")
    page.keyboard.press("Space")
    expect(page.locator(".call")).to_be_visible()
    expect(page.locator(":focus")).to_have_attribute("aria-expanded", "true")
    page.keyboard.press("Enter")
    expect(page.locator(".call")).to_be_hidden()


def test_light_and_dark(page, browser):
    def is_dark():
        colours = page.evaluate("s = getComputedStyle(document.body), [s.backgroundColor, s.color]")
        back, front = (int(colour[4:].partition(",")[0]) for colour in colours)
        assert abs(back - front) > 180
        return back < front

    assert not is_dark()
    page.click("#theme")
    assert is_dark()
    if browser.browser_type.name == "chromium":  # Firefox can't be told of another system theme.
        page.emulate_media(color_scheme="dark")
        page.reload()
        assert is_dark()
        page.click("#theme")
        assert not is_dark()
        page.emulate_media(color_scheme="light")


@pytest.mark.parametrize("width", [375, 1280])
def test_nothing_runs_off_the_edge(visit, width):
    long = "x" * 300
    tools = [{"function": {"name": long, "description": long}}]
    body = chat(f"{long}{' ' * 500}.", model=long, tools=tools, user=long)
    call = exchange(body, long, url=f"https://example.org/{long}/chat/completions")
    page = visit([{**row(f"{long}.py::test_{long}_end", call), "failure": long}])
    page.set_viewport_size({"width": width, "height": 700})
    page.click(NAMES)
    too_wide = """boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1)
        .map(box => box.tagName + "." + box.className)"""
    boxes = page.locator("html, .card, th, td, .name > button, .said")
    assert boxes.evaluate_all(too_wide) == []
    page.locator("details").evaluate_all("boxes => boxes.forEach(box => box.open = true)")
    assert boxes.evaluate_all(too_wide) == []


def test_the_folder_of_all_rows_is_shown_once(visit):
    ids = ["/all/of/them/a.yaml", "/all/of/these/b.yaml"]
    page = visit([{**row(each, exchange()), "kind": "file"} for each in ids])
    expect(page.locator("#folder")).to_have_text("in /all/of/")
    expect(page.locator(NAMES)).to_have_text(["them/a.yaml", "these/b.yaml"])


def test_figures_read_as_in_the_terminal(page):
    generator = random.Random(0)
    drifts = [n / 2000 for n in range(-400, 400)] + [-0.0001, 9.9996, 12.345, 43.565]
    expected = [drift({"worst_drift": each}) for each in drifts]
    assert page.evaluate("drifts => drifts.map(signed)", drifts) == expected
    costs = [generator.randrange(2000) / 10 ** generator.randrange(16) for _ in range(2000)]
    costs += [0.125, 0.1, 0.01, 0.001, 0.0001, 0.00001]
    assert page.evaluate("costs => costs.map(usd)", costs) == [usd(each) for each in costs]


def test_a_failed_test_says_why(visit):
    drifted = row("test_drift", exchange(tokens=60), threshold=0.025)
    drifted["calls"][0]["estimator"] = "chars4"
    missed = {**row("test_miss"), "outcome": "failed", "failure": "No recording\n  for this"}
    page = visit([drifted, missed, {**row("test_own"), "outcome": "failed"}])
    for name in page.locator(NAMES).all():
        name.click()
    expect(page.locator(".detail").first).to_contain_text("drift threshold ±2.5%")
    expect(page.locator(".call .bad")).to_have_text(
        "estimate 30 (chars4), drift -50.0%, past the threshold"
    )
    expect(page.locator(".failure")).to_contain_text(["No recording", "See pytest's output"])


def test_any_source_and_kind_of_block_is_shown(visit):
    test = row("test_it", exchange())
    [call] = test["calls"]
    call["source"] = "dreamt"
    call["transcript"]["answer"] = [
        {"role": "server", "kind": "omen", "name": "crow", "text": "caw"},
        {"role": "tool", "kind": "tool result", "name": "search", "text": "hit " * 1000},
    ]
    page = visit([test])
    page.click(NAMES)
    expect(page.locator(".call .facts")).to_contain_text("dreamt")
    expect(page.locator(".answer .kind")).to_have_text("omen crow")
    expect(page.locator(".answer summary")).to_contain_text("tool result search")
    expect(page.locator(".answer .words").last).to_be_hidden()


def test_the_models_sort_apart_from_the_tests(page):
    models = page.locator("#models tbody th")
    expect(models).to_have_text(["homemade", "gpt-4o-mini"])
    page.locator("#models").get_by_role("button", name="Calls").click()
    expect(models).to_have_text(["gpt-4o-mini", "homemade"])
    expect(page.locator(NAMES).first).to_have_text("test_big")


def test_markup_is_only_text(visit):
    tools = [{"function": {"name": MARKUP, "description": MARKUP}}]
    call = exchange(chat(MARKUP, model=MARKUP, tools=tools, user=MARKUP), MARKUP)
    change = {"change": "changed", "call": 1} | dict.fromkeys(
        ("request", "path", "old", "new"), MARKUP
    )
    more = {"comparison": {"same": 0, "changes": [change]}, "failure": MARKUP}
    page = visit([{**row(MARKUP, call, call), **more}], test=f"{MARKUP}?", find="<")
    expect(page.locator("#absent")).to_have_text(f"This report has no test {MARKUP}?.")
    page.focus("#accuracy svg")
    page.click(NAMES)
    assert page.locator(".said > .words").all_text_contents()[1:] == [MARKUP] * 3
    assert page.locator("img, b, a, main script").count() == 0
    assert page.evaluate("window.ran") is None


def test_an_empty_report(visit):
    page = visit([])
    expect(page.locator("#totals .figure").first).to_have_text("0")
    expect(page.locator("#count")).to_have_text("0 of 0")
    expect(page.locator("#no-tests")).to_have_text("This report has no tests.")


@pytest.fixture(scope="module")
def many_rows():
    def calls(test, count):
        return [exchange(chat(f"Question {test}.{n}?"), tokens=20 + n) for n in range(count)]

    rows = [row(f"test_{n}", *calls(n, 4)) for n in range(1000)]
    return [*rows, row("test_long", *calls("long", 1000))]


def test_5000_calls(visit, many_rows):
    page = visit(many_rows)
    expect(page.locator("#accuracy circle")).to_have_count(5000)
    expect(page.locator(NAMES)).to_have_count(50)
    page.locator(NAMES).first.click()
    page.locator(".detail .more").click()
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


def test_drift_is_shown_and_plotted_against_its_own_count(visit):
    video, plain = row("test_video", exchange()), row("test_plain", exchange(tokens=30))
    video["calls"][0].update(input_tokens=19_875, prompt_tokens=30, drift=0.0)
    page = visit([video, plain], test="test_video")
    expect(page.locator(".call .facts")).to_contain_text("19,875 in")
    expect(page.locator(".call .facts")).to_contain_text("against 30 reported, drift +0.0%")
    first, second = (dot.bounding_box() for dot in page.locator("#accuracy circle").all())
    assert first == second


def test_the_part_that_has_no_price_is_named_on_its_call(visit):
    test = row("test_it", exchange(), exchange())
    test["calls"][1].update(cost_usd=None, unpriced="the image generations of gpt-4o-mini")
    page = visit([test], test="test_it")
    expect(page.locator("#notes")).to_contain_text("no known price: the image generations of")
    first, second = page.locator(".call .facts").all()
    expect(first).not_to_contain_text("no price")
    expect(second).to_contain_text("no price for the image generations of gpt-4o-mini")


@pytest.mark.parametrize("width", [320, 375, 870, 1280])
def test_no_figure_breaks_across_lines(visit, width):
    page = visit([row("test_it", exchange(tokens=987_654_321_000), exchange(chat(stream=True)))])
    page.set_viewport_size({"width": width, "height": 700})
    broken = """cells => cells.filter(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length > 1 || cell.scrollWidth > cell.clientWidth + 1;
    }).map(cell => cell.textContent)"""
    assert page.locator("#totals .figure, td[data-title]").evaluate_all(broken) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_rows_of_a_fixture_and_of_changed_answers(visit, project, tmp_path):
    project.tests("""
        @pytest.fixture(scope="module")
        def warm(): ask("Warm up")
        def test_it(llm_cassette, warm): [ask(f"Question {n}") for n in range(55)]
    """)
    project.record().assert_outcomes(passed=1)
    project.record(f"--llm-report={tmp_path / 'report.html'}", flag="--llm-live")
    page = visit(only="changed")
    expect(page.locator("#scope")).to_have_text("1 test, 1 model")
    expect(page.locator("#tests .tag")).to_have_text(["changed", "fixture", "changed"])
    page.locator(NAMES).first.click()
    expect(page.locator(".call")).to_have_count(50)
    last = page.locator(".change").last
    expect(last).to_contain_text('- text: "Answer 56 to: Question 54"')
    last.get_by_role("button", name="Call 55").click()
    expect(page.locator(".call[aria-current]")).to_contain_text("Answer 112 to: Question 54")
    expect(page.locator(".call[aria-current]")).to_be_in_viewport()


def test_a_stale_call_is_marked(visit):
    old = row("test_old", exchange())
    old["calls"][0]["stale"] = "the recording is older than llm_max_age"
    page = visit([old, row("test_new", exchange())], only="stale", test="test_old")
    expect(page.locator("#tests .tag")).to_have_text(["1 stale"])
    expect(page.locator(".call .warn")).to_contain_text("stale (the recording is older")

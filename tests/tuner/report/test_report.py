"""The report, as Chromium shows it with no network."""

from dataclasses import replace

import numpy as np
import pytest

from tests.needs import program
from tests.runtime.store.samples import CPU, GPU, TRIALS, fill, key, winner
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.records import OK, Trial
from tilecl.tuner.report import knobs, render

MARKUP = '</svg></pre><img src=x onerror="document.title=1">$\\frac{ &amp; {{7*7}} 名'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db", write=True) as opened:
        yield opened


@pytest.fixture
def view(browser, database, tmp_path):
    page = browser.new_context(offline=True).new_page()
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    file = tmp_path / "report.html"

    def view():
        file.write_text(render(database), encoding="utf-8")
        page.goto(file.as_uri())
        assert requests == [file.as_uri()] and not complaints
        return page

    yield view
    page.context.close()


def cells(section, table):
    rows = section.locator(f"table.{table} tr").all()[1:]
    return [row.locator("td").all_inner_texts() for row in rows]


def test_each_device_has_its_times_charts_failures_and_sources(database, view):
    database.put_winner(winner(8), "kernel void blur() { a < b; }")
    database.put_winner(winner(9, time_us=2.5, copy_gbps=None))
    database.put_winner(winner(8, device=CPU, time_us=16.0))
    database.add_trials(database.begin_search(GPU, key(8), "1"), TRIALS + TRIALS[:1])
    database.add_trials(database.begin_search(GPU, key(5, name="stuck"), "1"), TRIALS[1:2] * 2)
    gpu, cpu = view().locator("section").all()
    assert [section.locator("h2").inner_text() for section in (gpu, cpu)] == [GPU.name, CPU.name]
    assert gpu.locator("dd").all_inner_texts() == ["2", "4.00x", "80%", "6"]
    assert cells(gpu, "times") == [
        ["blur float32[8]", "20.0", "10.0", "2.00x", "80%", "3"],
        ["blur float32[9]", "20.0", "2.50", "8.00x", "-", "3"],
        ["stuck float32[5]", "no winner", "2"],
    ]
    assert cells(cpu, "times") == [["blur float32[8]", "20.0", "16.0", "1.25x", "50%", "3"]]
    assert cells(gpu, "failures") == [["hang", "3", "2", "no answer in 5 s"]]
    assert {"2.00x", "8.00x", "80%"} <= set(gpu.locator("figure text").all_text_contents())
    first = gpu.locator("article").first
    assert first.locator("svg").bounding_box()["height"] > 100
    assert {"Convergence", "vector", "borders"} <= set(first.locator("text").all_text_contents())
    first.get_by_text("Winning source").click()
    assert first.locator("pre").inner_text() == "kernel void blur() { a < b; }"


@pytest.mark.filterwarnings("error")
def test_names_stay_text(database, view):
    device = replace(GPU, name=MARKUP, platform=MARKUP, driver=MARKUP)
    best = winner(8, name=MARKUP, device=device, config={MARKUP: MARKUP})
    database.put_winner(best, MARKUP)
    trials = [Trial({"<b>$x$": n}, OK, 1.0 + n) for n in range(3)]
    search = database.begin_search(device, best.key, "1")
    database.add_trials(search, [*trials, Trial({}, MARKUP, reason=MARKUP)])
    page = view()
    assert page.locator("img, b, script").count() == 0
    for place in ("h2", "pre", "table.times a", "table.failures td.word"):
        assert page.locator(place).text_content() == MARKUP
    labels = page.locator("svg text").all_text_contents()
    assert "<b>$x$" in labels and any(text.startswith(MARKUP[:70]) for text in labels)


def test_an_empty_database_says_so(view):
    assert "Nothing has been tuned" in view().inner_text("body")


def test_many_winners_are_drawn_as_histograms(database):
    fill(database.location, [winner(n, time_us=1.0 + n) for n in range(300)])
    page = render(database)
    assert page.count("<article") == 300 and page.count("<text") < 50


def test_an_idle_knob_earns_nothing_from_the_search_dwelling_on_one_choice():
    rng = np.random.default_rng(0)
    best = {"large": 0, "small": 0, "idle": 0, "fixed": 0}
    varied = ("large", "small", "idle")
    configs = [best | {knob: int(rng.integers(4)) for knob in varied} for _ in range(20)]
    configs += [best | {knob: choice} for knob in varied for choice in range(4)] * 3
    trials = [Trial(c, OK, 2.0 ** (c["large"] + c["small"] / 4)) for c in configs]
    shares = knobs.importance(trials)
    assert list(shares) == ["large", "small", "idle"]
    assert list(shares.values()) == pytest.approx([0.8, 0.2, 0.0], abs=0.04)
    assert knobs.importance(trials[:2]) == {}

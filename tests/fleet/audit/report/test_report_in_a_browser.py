"""The report and the map in Chromium, with no network."""

import base64
import re
import shutil

import numpy as np
import pytest

import vtlib as vt

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")

OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
VIEW = """() => { const { x_range: x, y_range: y } = Bokeh.documents[0].roots()[0];
  return [x.start, x.end, y.start, y.end] }"""
LAYER = """(name) => { const { x, y } = Bokeh.documents[0].get_model_by_name(name).data;
  return Array.from(x, (east, i) => [east, y[i]]) }"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
  .filter((e) => e.checkVisibility() && e.innerText)
  .map((e) => parseFloat(getComputedStyle(e).fontSize)))"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE.split())


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, the page must have logged no fault and asked for nothing."""
    context, faults = browser.new_context(offline=True), []
    context.set_default_timeout(120_000)

    def visit(path, width=1200):
        page, beside = context.new_page(), path.parent.as_uri()
        page.set_viewport_size({"width": width, "height": 850})
        page.on("console", lambda m: m.type in ("error", "warning") and faults.append(m.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith((beside, "data:")) or faults.append(r))
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert faults == []


def drawn(page):
    page.wait_for_function("() => Bokeh.documents[0]?.is_idle")
    return page


def test_the_map_pans_zooms_and_steps_through_the_true_belief(audited, folder, visit):
    page = drawn(visit(folder / "map.html"))
    plot = page.locator("#map-plot")
    plot.scroll_into_view_if_needed()
    box, first = plot.bounding_box(), np.array(page.evaluate(VIEW))
    scale = (first[1] - first[0]) / box["width"]
    assert (first[3] - first[2]) / box["height"] == pytest.approx(scale, rel=0.01)
    picture = plot.screenshot()

    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y, steps=4)
    page.mouse.up()
    assert page.evaluate(VIEW) - first == pytest.approx(
        [-100 * scale] * 2 + [0] * 2, abs=30 * scale
    )
    page.mouse.wheel(0, -200)
    page.wait_for_function(f"() => ({VIEW})()[1] - ({VIEW})()[0] < {0.9 * (first[1] - first[0])}")
    assert plot.screenshot() != picture
    page.get_by_label("Show the whole trip").click()
    assert page.evaluate(VIEW) == pytest.approx(first)
    page.get_by_label("Zoom out").click()
    assert np.diff(page.evaluate(VIEW))[0] > 1.5 * (first[1] - first[0])

    page.get_by_label("Setting").select_option(label="laplace at ε = 12")
    page.locator("#map-trip").select_option(index=1)
    page.get_by_label("Time in the trip").fill("2")
    page.get_by_label("Step on").click()
    trial = audited.results.trial(eps_per_km=12, attack="smoother")
    route_km = np.array(page.evaluate(LAYER, "route")) / 1000
    (trip,) = (
        i for i, t in enumerate(trial.truth) if np.allclose(t.xy_km[:3], route_km[:3], atol=1e-3)
    )
    slot = trial.truth.offsets[trip] + 3
    for name, trips in (
        ("vehicle", trial.truth),
        ("report", trial.reports),
        ("guess", trial.estimates),
    ):
        assert page.evaluate(LAYER, name)[0] == pytest.approx(1000 * trips.xy_km[slot], abs=1)
    node, probability = trial.beliefs.at(slot)
    likeliest_m = 1000 * trial.truth.roads.xy_km[node[probability.argmax()]]
    assert page.evaluate(LAYER, "belief")[0] == pytest.approx(likeliest_m, abs=2)
    said = re.fullmatch(r"1 min 0 s into .* guess is (\d+) m off\.", page.inner_text("#map-now"))
    assert int(said[1]) == pytest.approx(1000 * trial.errors_km[slot], abs=2)

    page.get_by_role("button", name="Play").click()
    page.wait_for_function("() => document.getElementById('map-time').value > 3")


def test_it_reads_on_a_phone_and_on_paper_and_users_text_stays_text(audited, folder, visit):
    page = visit(folder / "report.html", 390)
    assert page.title() == f"Location privacy audit: {audited.markup} (simulated)"
    assert page.locator("img[onerror], dd b").count() == 0
    for summary in page.locator("summary").all():
        summary.click()

    def chart_text_px():
        chart = page.locator("img.chart")
        chart.evaluate("(image) => image.decode()")
        svg = base64.b64decode(chart.evaluate("(i) => i.currentSrc").partition(",")[2]).decode()
        points = [100 * float(size) for size in re.findall(r"scale\((0\.\d+) -0\.\d+\)", svg)]
        return (
            min(points)
            * chart.bounding_box()["width"]
            / float(re.search(r'width="([\d.]+)pt', svg)[1])
        )

    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(SMALLEST_TEXT) >= 13 and chart_text_px() >= 10.5

    for summary in page.locator("summary").all():
        summary.click()
    page.set_viewport_size({"width": 680, "height": 960})  # A4, less its margins.
    page.emulate_media(media="print")
    page.wait_for_function("() => (i => i.currentSrc === i.src)(document.querySelector('.chart'))")
    assert page.evaluate("document.documentElement.scrollWidth") == 680
    assert page.evaluate(SMALLEST_TEXT) >= 11 and chart_text_px() >= 9.5
    assert page.locator("details table").last.evaluate("(table) => table.checkVisibility()")


def test_the_trips_labels_follow_the_setting_and_back_keeps_them_in_step(audited, folder, visit):
    def state():
        trip = page.locator("#map-trip option:checked").text_content()
        assert f"is {re.fullmatch('Trip .: guessed (.*) off', trip)[1]} off" in page.inner_text(
            "#map-about"
        )
        seconds = 20 * int(page.input_value("#map-time"))
        assert page.inner_text("#map-now").startswith(f"{seconds // 60} min {seconds % 60} s")
        return page.locator("#map-trip option").all_text_contents()

    page = visit(folder / "report.html")
    page.get_by_role("link", name="The map").click()
    page.wait_for_url("**/map.html")
    drawn(page)
    first = state()
    page.get_by_label("Setting").select_option(index=2)
    assert page.input_value("#map-setting").startswith(audited.markup)
    page.locator("#map-trip").select_option(index=2)
    page.get_by_label("Step on").click()
    assert state() != first
    page.goto((folder / "report.html").as_uri())
    page.go_back()
    drawn(page)
    state()


def test_where_no_script_runs_the_map_is_a_picture(browser, folder):
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((folder / "map.html").as_uri())
        assert page.locator("img").bounding_box()["height"] > 300
        assert not page.locator("#map").is_visible()


def test_the_map_works_as_a_notebooks_output(audited, visit, tmp_path):
    shown = vt.plot.explore(audited.results, [4, 0])._repr_html_()
    (tmp_path / "cell.html").write_text(f'<!doctype html><meta charset="utf-8">{shown}', "utf-8")
    frame = drawn(visit(tmp_path / "cell.html").frames[1])
    labels = frame.locator("#map-trip option").all_text_contents()
    assert [label.split(":")[0] for label in labels] == ["Trip 4", "Trip 0"]
    frame.get_by_label("Step on").click()
    true_m = 1000 * audited.audit.scene.targets[4].xy_km[1]
    assert frame.evaluate(LAYER, "vehicle")[0] == pytest.approx(true_m, abs=1)

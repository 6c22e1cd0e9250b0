import pytest

import perfgrove as pg
from browsing import open_monitored_page
from support import SAMPLES, write_cali

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect


def open_report(browser, path):
    monitor = open_monitored_page(browser, path.as_uri(), offline=True)
    monitor.page.goto(path.as_uri())
    monitor.page.wait_for_selector("body[data-drawn]")
    return monitor


def test_report_renders_sorts_and_filters_offline(browser, tmp_path):
    monitor = open_report(browser, pg.report(pg.read(SAMPLES / "rajaperf/suite"), tmp_path / "suite.html"))
    page = monitor.page
    expect(page.locator("#findings")).to_contain_text("Apps_EDGE3D takes the most time")
    assert page.locator("figure").count() == page.locator("figure .js-plotly-plot").count() >= 4
    expect(page.locator("#tree g.slice").filter(has_text="Apps_EDGE3D")).to_be_visible()

    hotspots = page.locator("#hotspots")
    column_number = hotspots.locator("th").all_inner_texts().index("time") + 1
    seconds = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    for descending in (True, False):
        hotspots.get_by_role("button", name="time").click()
        cells = map(str.split, hotspots.locator(f"td:nth-child({column_number})").all_text_contents())
        times = [float(number) * seconds[unit] for number, unit in cells]
        assert len(times) > 300
        assert times == sorted(times, reverse=descending)
    hotspots.get_by_label("Filter rows").fill("edge3d raja_seq")
    expect(hotspots.locator("tbody tr:visible")).to_have_count(1)

    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    page.wait_for_selector("body[data-drawn]")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    plot_widths = page.locator(".nsewdrag").evaluate_all("areas => areas.map((area) => area.getBBox().width)")
    assert len(plot_widths) >= 4
    assert min(plot_widths) >= 130

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    widths = page.locator("table, .pg-body, .pg-plot").evaluate_all(
        "elements => elements.map((element) => element.getBoundingClientRect().width)"
    )
    assert 600 < max(widths) <= 705
    assert (monitor.errors, monitor.blocked_urls) == ([], [])
    page.context.close()


def test_markup_is_escaped_in_tables_charts_and_hover_text(browser, tmp_path):
    names = [
        '<b>bold</b> & "quoted"',
        "std::map<int, float>::operator=",
        "</script><img src=x onerror=a()>",
        "C:\\temp\\x",
        "a/b",
        "$x_1$ %{label} &amp;",
    ]
    profile = write_cali(tmp_path / "run.cali", [((name,), 9.0 - index) for index, name in enumerate(names)])
    monitor = open_report(browser, pg.report(pg.read(profile), tmp_path / "names.html", title="<i>mine</i>"))
    page = monitor.page
    expect(page.locator("h1")).to_have_text("<i>mine</i>")
    expect(page.locator("#findings")).to_contain_text(names[0])
    assert page.locator("#hotspots td:first-child").all_text_contents() == names
    assert page.locator("#hotspots .ytick").all_text_contents() == names
    assert page.locator("#tree .pg-name").all_text_contents() == names
    for section, shapes, first_index in (("hotspots", ".bars .point path", 0), ("tree", "g.slice path", 1)):
        for index, name in enumerate(names, first_index):
            page.locator(f"#{section} {shapes}").nth(index).hover(force=True)
            expect(page.locator(f"#{section} .hovertext")).to_contain_text(name)
    assert (monitor.errors, monitor.blocked_urls) == ([], [])
    page.context.close()

import re

import pytest

from browsing import run_notebook, start_jupyterlab

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with start_jupyterlab(tmp_path_factory.mktemp("lab")) as server:
        yield server


def test_explorer_responds_to_controls_and_clicks(browser, lab):
    cells = ["import perfgrove as pg\nheat = pg.read('sample_data/heat/strong')\npg.explore(heat)"]
    monitor = run_notebook(browser, lab, cells, hash_seed=2)
    page = monitor.page
    explorer = page.locator(".pg-explorer")
    code, node = explorer.locator(".pg-code"), explorer.locator(".pg-node")
    rows, boxes = explorer.locator(".pg-tree .pg-row"), explorer.locator(".pg-flame g.slice")
    expect(code).to_contain_text("display(heat.tree(sort='value'), heat.plot('flame'")
    expect(node).to_have_text("main/timestep/stencil")

    explorer.get_by_label("ranks", exact=True).select_option("8")
    explorer.get_by_label("Rank", exact=True).select_option("rank 3")
    expect(code).to_contain_text("view = heat.where(ranks=8); display(view.tree(rank=3, sort='value')")
    # The program sleeps for 1.5 * 3.2 / 8 s on rank 3.
    expect(rows.filter(has_text="stencil")).to_contain_text(re.compile(r"60\d ms"))

    rows.get_by_text("write_output").click()
    expect(node).to_have_text("main/write_output")
    expect(explorer.locator(".pg-detail .scatterlayer .point")).to_have_count(8)

    boxes.filter(has_text="stencil").click()
    expect(node).to_have_text("main/timestep/stencil")
    expect(explorer.locator(".pg-marked")).to_contain_text("stencil")
    expect(boxes.filter(has_text="stencil").locator("path")).to_have_css("stroke-width", "3px")

    explorer.get_by_label("Search").fill("HALO")
    explorer.get_by_label("Search").press("Enter")
    expect(rows.filter(has_text="stencil")).to_have_count(0)
    expect(rows.filter(has_text="MPI_Sendrecv")).to_have_count(2)
    explorer.get_by_label("Search").fill("")
    explorer.get_by_label("Search").press("Enter")

    expect(rows.filter(has_text="stencil")).to_have_count(1)
    rows.get_by_text("residual").dblclick()
    expect(code).to_contain_text("select('main/timestep/residual/**')")
    explorer.get_by_role("button", name="Whole tree").click()

    explorer.get_by_role("tab", name="Imbalance").click()
    expect(code).to_have_text("result = pg.imbalance(heat.where(ranks=8)); display(result.plot(), result)")
    study = explorer.locator(".pg-study:visible")
    expect(study.locator(".pg-finding").first).to_contain_text(re.compile("stencil.*rank 3"))
    expect(study.locator(".js-plotly-plot .main-svg").first).to_be_visible()

    # The displayed code must not use a variable that a later cell has rebound.
    page.evaluate(
        "code => jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code}).done",
        "heat = 0",
    )
    expect(code).to_contain_text("pg.imbalance(explored_gf.where(ranks=8))")
    assert (monitor.errors, monitor.blocked_urls) == ([], [])
    page.context.close()


def read_selected_option(menu):
    return menu.evaluate("menu => menu.selectedOptions[0]?.textContent.replaceAll('\\u00a0', ' ')")


@pytest.mark.parametrize("hash_seed", [3, 4])
def test_baseline_menu_keeps_tabs_and_menus_readable(browser, lab, hash_seed):
    cells = ["import perfgrove as pg\npg.explore(pg.read('sample_data/rajaperf/suite'))"]
    monitor = run_notebook(browser, lab, cells, hash_seed=hash_seed)
    explorer = monitor.page.locator(".pg-explorer")
    tabs, heading = explorer.get_by_role("tab"), explorer.locator(".pg-study .pg-heading")
    expect(explorer.locator(".pg-tree .pg-head .pg-value")).to_have_count(6)
    assert explorer.locator(".pg-tree .pg-body").evaluate("body => body.scrollWidth <= body.clientWidth")
    titles = tabs.all_inner_texts()
    explorer.get_by_role("tab", name="Rates").click()
    expect(heading).to_contain_text("26 runs")

    baseline, variant = (explorer.get_by_label(name, exact=True) for name in ("Baseline", "variant"))
    baseline.select_option(label="variant = Base_Seq")
    expect(tabs).to_have_count(len(titles) + 1)
    assert [title for title in tabs.all_inner_texts() if title != "Changes"] == titles
    expect(explorer.get_by_role("tab", selected=True)).to_have_text("Rates")
    expect(heading).to_contain_text("Rates")
    explorer.get_by_role("tab", name="Changes").click()
    expect(heading).to_contain_text("against Base_Seq")

    variant.select_option("RAJA_Seq")
    expect(explorer.locator(".pg-code")).to_contain_text("RAJA_Seq")
    variant.select_option("all")
    baseline.select_option("none")
    expect(tabs).to_have_text(titles)
    assert [read_selected_option(menu) for menu in (variant, baseline)] == ["all", "none"]
    assert (monitor.errors, monitor.blocked_urls) == ([], [])
    monitor.page.context.close()

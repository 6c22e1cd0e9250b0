"""Render the README's screenshots from the sample data. Requires playwright, jupyterlab and chromium."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

import perfgrove as pg

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
SAMPLES = OUTPUT_DIRECTORY.parents[1] / "sample_data"
sys.path.insert(0, str(OUTPUT_DIRECTORY.parents[1] / "tests"))

from browsing import launch_chromium, run_notebook, start_jupyterlab  # noqa: E402


def capture_side_by_side(browser: Any, file_name: str, *fragments: str) -> None:
    page = browser.new_page(viewport={"width": 1500, "height": 300}, device_scale_factor=1.5)
    layout = "display:inline-flex;gap:40px;padding:16px;align-items:start"
    cells = "".join(f"<div>{fragment}</div>" for fragment in fragments)
    page.set_content(
        f'<meta charset="utf-8"><script>{get_plotlyjs()}</script><main style="{layout}">{cells}</main>'
    )
    page.wait_for_timeout(1500)
    page.locator("main").screenshot(path=OUTPUT_DIRECTORY / file_name)


def render_chart_html(figure: Any) -> str:
    figure.update_layout(width=930)
    return figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False})


def main() -> None:
    heat = pg.read(SAMPLES / "heat/strong")
    variants = pg.read(SAMPLES / "rajaperf/sizes/1000000")
    comparison = pg.compare(variants, by="variant", baseline="Base_Seq")
    roofline = pg.roofline(
        pg.read(SAMPLES / "rajaperf/sizes/10000000/Base_Seq-default.cali"), SAMPLES / "roofline/roofs.toml"
    )
    with launch_chromium() as browser, tempfile.TemporaryDirectory() as directory:
        capture_side_by_side(
            browser, "trees.png", heat.where(ranks=4).tree().html(), comparison.tree().html()
        )
        capture_side_by_side(browser, "roofline.png", render_chart_html(roofline.plot()))
        with start_jupyterlab(Path(directory)) as lab:
            cell = "import perfgrove as pg\npg.explore(pg.read('sample_data/heat/strong/ranks-8.cali'))"
            page = run_notebook(browser, lab, [cell], viewport={"width": 1560, "height": 1400}).page
            page.locator(".pg-flame g.slice").first.wait_for()
            page.wait_for_timeout(3000)
            page.locator(".pg-explorer").screenshot(path=OUTPUT_DIRECTORY / "explorer.png")


if __name__ == "__main__":
    main()

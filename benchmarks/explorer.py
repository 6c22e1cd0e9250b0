"""Measure the latency of each explorer control, against a target of 0.5 s.

By default, time the kernel's work up to its last message to the page. With --browser, drive JupyterLab and
time each change until the page has rendered it.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import perfgrove as pg
from common import ROOT, SAMPLES, write_campaign

TARGET_SECONDS = 0.5
REPEATS = 3

Step = tuple[str, Callable[[], Any], Callable[[], Any]]
"""A name, the change to time, and the function that reverts it."""


def iterate_kernel_steps(explorer: Any, search_text: str) -> Iterator[Step]:
    def build_trait_step(name: str, widget: Any, trait: str, value: Any) -> Step:
        original_value = getattr(widget, trait)
        return name, lambda: setattr(widget, trait, value), lambda: setattr(widget, trait, original_value)

    controls, tree = explorer.controls, explorer.tree_tab
    yield build_trait_step("metric", controls.metric, "value", "time")
    if "variant" in controls.runs:
        yield build_trait_step("variant", controls.runs["variant"], "index", 1)
        yield build_trait_step("runs where", controls.condition, "value", "variant != 'Base_Seq'")
        yield build_trait_step("baseline", controls.baseline, "value", ("variant", "Base_Seq"))
        yield build_trait_step("flame graph of", tree.flame_of, "index", int(not tree.flame_of.index))
    yield build_trait_step("search", controls.search, "value", search_text)
    yield build_trait_step("click a node", explorer, "node", explorer.selection.paths[1])
    explorer.node = explorer.selection.paths[1]
    yield "zoom in", tree.zoom_in.click, tree.zoom_out.click

    def invalidate_results() -> None:
        """Reselect all nodes, which clears cached results. Every path contains its root's name."""
        explorer.tabs.selected_index = 0
        controls.search.value = ""
        controls.search.value = explorer.selection.paths[0]

    invalidate_results()
    for index, title in enumerate(explorer.tabs.titles[1:], 1):
        yield (
            f"tab {title}",
            build_trait_step(title, explorer.tabs, "selected_index", index)[1],
            invalidate_results,
        )


def iterate_browser_steps(page: Any, search_text: str) -> Iterator[Step]:
    def wrap_with_render_wait(change: Callable[[], Any], pane: str = ".pg-tree") -> Callable[[], None]:
        """Return a function that applies `change`, and waits until `pane` has changed and all is rendered."""

        def change_and_wait() -> None:
            content = f"document.querySelector('{pane}').firstChild"
            page.evaluate(f"() => {{ window.before = {content} }}")
            change()
            page.wait_for_function(
                f"() => {content} !== before && !document.querySelector('.pg-busy, [data-drawn=no]')"
            )

        return change_and_wait

    def build_select_action(label: str, index: int) -> Callable[[], None]:
        return wrap_with_render_wait(lambda: page.get_by_label(label, exact=True).select_option(index=index))

    def build_search_action(query: str) -> Callable[[], None]:
        field = page.locator(".pg-controls").get_by_label("Search")
        return wrap_with_render_wait(lambda: (field.fill(query), field.press("Enter")))

    def build_click_action(row: int) -> Callable[[], None]:
        return wrap_with_render_wait(
            page.locator(".pg-tree .pg-name > span:first-child").nth(row).click, ".pg-detail"
        )

    yield "click a node", build_click_action(1), build_click_action(0)
    if page.get_by_label("variant", exact=True).count():
        yield "metric", build_select_action("Metric", 1), build_select_action("Metric", 0)
        yield "variant", build_select_action("variant", 1), build_select_action("variant", 0)
    yield "search", build_search_action(search_text), build_search_action("")


def measure_steps(steps: Iterator[Step], clock: Callable[[], float] = time.perf_counter) -> None:
    for name, change, undo in steps:
        times = []
        for _ in range(REPEATS):
            start = clock()
            change()
            times.append(clock() - start)
            undo()
        median = statistics.median(times)
        verdict = "   over the target" if median > TARGET_SECONDS else ""
        print(f"  {name:18}{median:6.2f} s, maximum {max(times):.2f} s{verdict}")


def measure_in_browser(source: Path, search_text: str) -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from browsing import launch_chromium, run_notebook, start_jupyterlab

    with (
        tempfile.TemporaryDirectory() as directory,
        launch_chromium() as browser,
        start_jupyterlab(Path(directory)) as lab,
    ):
        page = run_notebook(
            browser, lab, [f"import perfgrove as pg\npg.explore(pg.read({str(source)!r}))"]
        ).page
        page.wait_for_selector(".pg-flame[data-drawn=yes] g.slice")
        page.wait_for_selector(".pg-detail[data-drawn=yes] > div")
        measure_steps(iterate_browser_steps(page, search_text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--browser", action="store_true", help="needs playwright, jupyterlab and chromium")
    parser.add_argument("--cpu", action="store_true", help="count the kernel's CPU time, for a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    pg.explore(pg.read(SAMPLES / "rajaperf/suite"))  # The first one imports plotly and scipy.
    with tempfile.TemporaryDirectory() as directory:
        write_campaign(Path(directory), arguments.runs)
        for title, source, search_text in (
            (f"{arguments.runs:,} synthetic RAJAPerf runs", Path(directory), "basic"),
            ("A tree of 55,987 nodes", SAMPLES / "large/tree-55987.cali.gz", "f3_1"),
        ):
            print(f"{title}: the median of {REPEATS}")
            if arguments.browser:
                measure_in_browser(source, search_text)
                continue
            gf = pg.read(source)
            start = clock()
            explorer = pg.explore(gf)
            print(f"  {'opening':18}{clock() - start:6.2f} s, including one run of every study")
            measure_steps(iterate_kernel_steps(explorer, search_text), clock)


if __name__ == "__main__":
    main()

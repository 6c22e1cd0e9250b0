"""Each chart as plotly renders it, at the width of a notebook on a laptop."""

from functools import cache

import pytest
from plotly.offline import get_plotlyjs

import perfgrove as pg
from browsing import open_monitored_page
from support import SAMPLES, write_cali

WIDTH = 860
NAME, BUILD = "<b>a</b>&amp;%{x}$y$", "<i>%{y}&lt;"

DRAW_SCRIPT = """async ([text, width]) => {
  const { data, layout } = JSON.parse(text);
  document.body.innerHTML = "<div></div>";
  await Plotly.newPlot(document.body.firstChild, data, { ...layout, width }, { displayModeBar: false });
}"""
FIND_OVERLAPS_SCRIPT = """() => {
  const frame = document.querySelector(".main-svg").getBoundingClientRect();
  const texts = [...document.querySelectorAll(".main-svg text")]
    .map((text) => ({ text: text.textContent, box: text.getBoundingClientRect(), rotation: text.getCTM().b }))
    .filter(({ text, box }) => text && box.width > 1);
  const clipped = texts.filter(({ box }) => box.left < frame.left - 1 || box.right > frame.right + 1
    || box.top < frame.top - 1 || box.bottom > frame.bottom + 1);
  const getOverlap = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  const axisAligned = texts.filter(({ rotation }) => Math.abs(rotation) < 0.01 || Math.abs(rotation) > 0.99);
  const pairs = axisAligned.flatMap((a, index) => axisAligned.slice(0, index)
    .filter((b) => getOverlap(a.box, b.box, "left", "right") > 1
      && getOverlap(a.box, b.box, "top", "bottom") > 4)
    .map((b) => `${a.text} over ${b.text}`));
  return [...clipped.map(({ text }) => `${text} is clipped`), ...pairs];
}"""
MARK_SELECTOR = ".slice path, .point path, path.point, .hm image"


@pytest.fixture(scope="module")
def draw_figure(browser):
    monitor = open_monitored_page(browser, "about:", offline=True)
    monitor.page.add_script_tag(content=get_plotlyjs())

    def render_figure(figure):
        monitor.page.mouse.move(0, 0)
        monitor.page.evaluate(DRAW_SCRIPT, [figure.to_json(), WIDTH])
        assert monitor.errors == []
        return monitor.page

    yield render_figure
    monitor.page.context.close()


@cache
def read_sample(directory):
    return pg.read(SAMPLES / directory)


def run_scaling_study():
    return pg.scaling(read_sample("heat/strong"), kind="strong", predict=[64])


SAMPLE_CHARTS = {
    "flame": lambda: read_sample("rajaperf/suite").plot(),
    "diff": lambda: read_sample("rajaperf/same-build").plot("diff", by="variant"),
    "histogram": lambda: read_sample("heat/strong").plot("histogram"),
    "box": lambda: read_sample("rajaperf/same-build").plot("box"),
    "violin": lambda: read_sample("rajaperf/same-build").plot("violin"),
    "heatmap": lambda: read_sample("rajaperf/same-build").plot("heatmap", relative=True),
    "stacked": lambda: read_sample("rajaperf/suite").plot("stacked"),
    "scatter": lambda: read_sample("rajaperf/sizes").plot("scatter", x="problem_size"),
    "line": lambda: read_sample("rajaperf/sizes").plot("line"),
    "metric scatter": lambda: read_sample("heat/strong").plot("scatter", x="calls"),
    "dots": lambda: pg.stats(read_sample("rajaperf/same-build")).plot(facet="backend"),
    "hotspots": lambda: pg.hotspots(read_sample("caliper/names.cali")).plot(),
    "compare": lambda: pg.compare(read_sample("rajaperf/same-build"), by="variant").plot(),
    "stats": lambda: pg.stats(read_sample("rajaperf/same-build")).plot(relative=False),
    "overhead": lambda: pg.overhead(read_sample("rajaperf/suite")).plot(),
    "overhead by size": lambda: pg.overhead(read_sample("rajaperf/sizes")).plot(),
    "tunings": lambda: pg.tunings(read_sample("rajaperf/suite")).plot(),
    "tunings by size": lambda: pg.tunings(read_sample("rajaperf/sizes"), over="variant").plot(),
    "rates": lambda: pg.rates(read_sample("rajaperf/sizes")).plot(),
    "time per rep": lambda: pg.rates(read_sample("rajaperf/sizes")).plot("time_per_rep"),
    "imbalance": lambda: pg.imbalance(read_sample("heat/strong")).plot(),
    "scaling": lambda: run_scaling_study().plot(),
    "speedup": lambda: run_scaling_study().plot("speedup"),
    "breakdown": lambda: run_scaling_study().plot("breakdown"),
}


@pytest.mark.parametrize("chart", SAMPLE_CHARTS)
def test_labels_are_not_clipped_or_overlapping(draw_figure, chart):
    assert draw_figure(SAMPLE_CHARTS[chart]()).evaluate(FIND_OVERLAPS_SCRIPT) == []


def test_overlap_script_detects_clipping_and_overlap(draw_figure):
    figure = SAMPLE_CHARTS["scaling"]().update_layout(title_text="w" * 200)
    for _ in range(2):
        figure.add_annotation(text="twice", x=0.5, y=0.5, xref="paper", yref="paper")
    assert draw_figure(figure).evaluate(FIND_OVERLAPS_SCRIPT) == [
        "w" * 200 + " is clipped",
        "twice over twice",
    ]


@pytest.fixture(scope="module")
def markup_runs(tmp_path_factory):
    """Synthetic runs whose region and build names contain HTML, plotly templates and TeX."""
    directory = tmp_path_factory.mktemp("names")
    for index in range(8):
        build, ranks = (BUILD, "z")[index % 2], (2, 4)[index // 4]
        records = [
            (
                (name,),
                {"sum#time.duration": size * (2 + rank + index % 4), "mpi.rank": rank, "bytes": 1e9 * size},
            )
            for rank in range(ranks)
            for name, size in ((NAME, 2.0), ("b", 1.0))
        ]
        write_cali(directory / f"{index}.cali", records, build=build, **{"mpi.world.size": ranks})
    return pg.read(directory)


def build_plot_function(name, **options):
    return lambda gf: gf.where(ranks=2).plot(name, **options)


MARKUP_CHARTS = {
    **{
        name: build_plot_function(name)
        for name in ("flame", "histogram", "box", "violin", "heatmap", "stacked", "parallel")
    },
    "diff": build_plot_function("diff", by="build"),
    "scatter": build_plot_function("scatter", x="build"),
    "line": lambda gf: gf.plot("line", x="ranks", color="build", facet="node"),
    "hotspots": lambda gf: pg.hotspots(gf).plot(),
    "compare": lambda gf: pg.compare(gf, by="build", baseline="z", config="ranks").plot(),
    "stats": lambda gf: pg.stats(gf).plot(),
    "tunings": lambda gf: pg.tunings(gf, over="build").plot(),
    "rates": lambda gf: pg.rates(gf).plot(),
    "imbalance": lambda gf: pg.imbalance(gf).plot(configuration=f"ranks=2 build={BUILD}"),
    "scaling": lambda gf: pg.scaling(gf, kind="weak").plot(),
    "breakdown": lambda gf: pg.scaling(gf, kind="weak").plot("breakdown", configuration=f"build={BUILD}"),
}


@pytest.mark.parametrize("chart", MARKUP_CHARTS)
def test_markup_in_names_is_escaped(draw_figure, markup_runs, chart):
    page = draw_figure(MARKUP_CHARTS[chart](markup_runs))
    texts = page.locator(".main-svg text").all_text_contents()
    assert any(NAME in text for text in texts)
    assert any(BUILD in text for text in texts), texts
    hovers = []
    for mark in page.locator(MARK_SELECTOR).all()[:3]:
        box = mark.bounding_box()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 0.4 * box["height"])
        page.wait_for_timeout(150)
        hovers += page.locator(".hovertext text").all_text_contents()
    for text in texts + hovers:
        assert not set(text.replace(NAME, "").replace(BUILD, "")) & set("<&{$"), text
    assert hovers or chart in ("parallel", "stats")

import re
from html.parser import HTMLParser

import pytest

import perfgrove as pg
from perfgrove.render.palette import COLOURS
from perfgrove.utils.text import format_quantity, shorten_name
from support import CASES, SAMPLES, write_cali


@pytest.fixture(scope="module")
def heat():
    return pg.read(SAMPLES / "heat/strong/ranks-4.cali")


def get_names(tree):
    return tree.outline["name"].tolist()


def test_plain_text_tree_shows_values_shares_and_bars(tmp_path):
    gf = pg.read(write_cali(tmp_path / "a.cali", [("main", 0.5), ("main/solve", 1.5)]))
    lines = str(gf.tree()).splitlines()
    assert lines[0] == "time (inc), time: 1 run"
    assert lines[3].split() == ["main", "2.00", "s", "100.0%", "█" * 10, "500", "ms"]
    assert lines[4].split() == ["└", "solve", "1.50", "s", "75.0%", "█" * 7 + "▌", "1.50", "s"]


def test_hotspot_gets_the_hottest_colour_class(heat):
    colours = dict(zip(get_names(heat.tree()), heat.tree().outline["colour"], strict=True))
    assert (colours["stencil"], colours["pack"]) == ("hottest", "cold")
    assert "\x1b[" in heat.tree().text(colour=True)
    assert "hot to cold" in heat.tree().text(colour=True)


def test_pruning_and_sort_options_select_rows(heat):
    assert get_names(heat.tree(hot_path=True)) == ["main", "timestep", "stencil"]
    assert get_names(heat.tree(depth=2, sort="value")) == [
        "main",
        "timestep",
        "setup",
        "write_output",
        "MPI_Comm_dup",
    ]
    assert get_names(heat.tree(threshold=0.2, sort="name")) == [
        "main",
        "timestep",
        "residual",
        "MPI_Allreduce",
        "stencil",
    ]
    assert "Omitted: 14 of 19 nodes, under 20%" in heat.tree(threshold=0.2)
    assert heat.tree(threshold=0.2).notes[0].code == "nodes-pruned"


def test_run_and_rank_options_select_values():
    tree = pg.read(SAMPLES / "heat/strong").tree("time", run=2, rank=3, hot_path=True)
    assert tree.caption == "time: 1 run, rank 3"
    assert tree.columns[0].values[-1] == pytest.approx(1.5 * 3.2 / 4, rel=0.01)


def test_configurations_get_columns_and_repeats_are_averaged():
    tree = pg.read(SAMPLES / "rajaperf/same-build/0[12]").tree()
    assert sorted(column.name for column in tree.columns) == [
        "Base_OpenMP",
        "Base_Seq",
        "RAJA_OpenMP",
        "RAJA_Seq",
    ]
    assert "8 runs in 4 configurations, mean over repeats" in tree.caption
    assert re.search(r"ckpt .* 9.00 s.* n=1/2", str(pg.read(CASES / "mean-skips-absent").tree()))


def test_narrow_terminal_paginates_all_configurations():
    text = pg.read(SAMPLES / "rajaperf/suite").tree().text(width=80, notes=False)
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("RAJA_Seq") == 7


def test_large_tree_is_pruned_to_its_hotspots():
    gf = pg.read(SAMPLES / "large/tree-55987.cali.gz")
    tree = gf.tree()
    assert len(tree.outline) < 100
    assert len(tree.outline) + tree.outline["hidden"].sum() == 55987
    assert gf.data["node"][gf.data["time"].idxmax()] in set(tree.outline["node"])
    assert f"Omitted: {55987 - len(tree.outline):,} of 55,987 nodes" in tree


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.end_tags, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_endtag(self, tag):
        self.end_tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_html_tree_collapses_without_javascript(heat):
    page = PageParser(heat._repr_html_())
    assert page.tags.count("details") == page.end_tags.count("details") == heat.nodes["parent"].nunique() - 1
    assert "script" not in page.tags
    assert COLOURS["hottest"] in heat._repr_html_()


def test_names_are_escaped_in_every_format(tmp_path):
    special_names = ["<b>bold</b> & co", "\x1b[2Jwipe", "[red]x[/red]", "=SUM(A1)", "a|b"]
    gf = pg.read(write_cali(tmp_path / "a.cali", [((name,), 1) for name in special_names]))
    result = pg.hotspots(gf)
    for html in (gf._repr_html_(), result._repr_html_()):
        assert "b" not in PageParser(html).tags
        assert "<b>bold</b> & co" in PageParser(html).texts
    for text in (str(gf), *map(result.formatted, ("table", "csv", "json", "markdown"))):
        assert "\x1b" not in text
    assert "[red]x[/red]" in str(gf)
    assert "\n'=SUM(A1)," in result.formatted("csv")
    assert "a\\|b" in result.formatted("markdown")


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.00125, "s", "1.25 ms"),
        (0.99996, "s", "1.00 s"),
        (7200, "s", "7,200 s"),
        (3.2e9, "B", "3.20 GB"),
        (1234567, "count", "1,234,567"),
        (0.125, "%", "12.5%"),
        (float("nan"), "s", "–"),
    ],
)
def test_format_quantity_scales_units(value, unit, text):
    assert format_quantity(value, unit) == text


def test_shorten_name_keeps_the_cpp_function_name():
    name = "void RAJA::policy::cuda::impl::forall_kernel<RAJA::Policy<256, std::tuple<int>>, Body>(Body, int)"
    assert shorten_name(name, 50) == "RAJA::policy::cuda::impl::forall_kernel<…>(…)"
    assert shorten_name(name, 30) == "…impl::forall_kernel<…>(…)"


def test_shorten_name_elides_parameters_before_template_arguments():
    name = "void gemv<(Kind)12, 1, false>(float const*, std::vector<int> const&, float*, int, int, int)"
    assert shorten_name(name, 40) == "gemv<(Kind)12, 1, false>(…)"


def test_shorten_name_does_not_parse_python_builtins_as_templates():
    assert (
        shorten_name("<built-in method numpy.core.multiarray.dot>", 31) == "<built-in method num…array.dot>"
    )


def test_sparse_configurations_come_last_and_are_the_first_to_be_omitted():
    suite = pg.read(SAMPLES / "rajaperf/suite")
    variants = sorted(set(suite.runs["variant"]))
    expected_names = [f"{variant} default" for variant in variants]
    assert [column.name for column in suite.tree().columns[:6]] == expected_names
    tree = suite.tree(columns=8)
    assert [column.name for column in tree.columns] == expected_names
    assert "Showing 6 of 26 configurations" in tree

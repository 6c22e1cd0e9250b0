"""Scaling by the slowest rank, its kind, and selections, on synthetic and public campaigns."""

import re
from collections import defaultdict

import numpy as np
import pytest

import perfgrove as pg
from support import CASES, SAMPLES, get_campaign_directory, get_public_path, write_cali

CAMPAIGNS = CASES / "campaigns"


def test_serial_region_does_not_scale():
    result = pg.scaling(pg.read(CAMPAIGNS / "serial-scales").select("sort"), kind="strong")
    assert set(result.table["path"]) == {"main/sort"}
    assert result.table["speedup"].tolist() == pytest.approx([1] * 4)
    assert "sort keeps an efficiency of 1.6%, a speedup of 1.00×" in result.findings[0]
    # One rank of 2 and of 128 spends 10 s there; a breakdown shows the mean.
    assert result.limits["time"].tolist() == pytest.approx([10 / 128])


def test_stacked_chart_keeps_the_children_of_selected_nodes():
    figure = pg.read(CAMPAIGNS / "stacked-select").select(["main/comm", "main/comp"]).plot("stacked")
    heights = {
        trace.name.rpartition("/")[2]: list(trace.x if trace.orientation == "h" else trace.y)
        for trace in figure.data
    }
    assert heights == {"comm": pytest.approx([1, 8], rel=1e-3), "comp": pytest.approx([8, 1], rel=1e-3)}


def test_report_claims_no_weak_scaling_at_a_fixed_size(tmp_path):
    page = pg.report(pg.read(CAMPAIGNS / "weak-fixed-size"), tmp_path / "report.html").read_text()
    assert "Weak scaling" not in page
    assert "efficiency of 100" not in page


@pytest.mark.parametrize(
    ("directory", "kind"), [("heat/strong", "Strong"), ("heat/weak", "Weak"), ("rajaperf/ranks", "Weak")]
)
def test_kind_is_inferred(directory, kind):
    assert pg.scaling(pg.read(SAMPLES / directory)).title.startswith(kind)


def test_kind_is_required_if_the_size_may_be_per_rank():
    with pytest.raises(pg.PerfgroveError, match="--kind"):
        pg.scaling(pg.read(get_public_path("thicket/lulesh-weak-scaling")))


def test_weak_curves_are_grid_diagonals(tmp_path):
    for size in (100, 200, 400):
        for ranks in (1, 2, 4):
            metadata = {"InputSize": size, "mpi.world.size": ranks}
            records = [
                ("main", {"sum#time.duration": size / ranks, "mpi.rank": rank}) for rank in range(ranks)
            ]
            write_cali(tmp_path / f"{size}-{ranks}.cali", records, **metadata)
    table = pg.scaling(pg.read(tmp_path), kind="weak").table
    assert table.groupby("InputSize per rank").size().to_dict() == {50: 2, 100: 3, 200: 2}
    assert (table["InputSize"] == table["InputSize per rank"] * table["ranks"]).all()
    assert table["efficiency"].tolist() == pytest.approx([1] * 7)


def read_slowest_main(directory, keys):
    """Return the distinct maxima of `main` at each point, by Caliper's own reader."""
    caliperreader = pytest.importorskip("caliperreader")
    times = defaultdict(set)
    # Parsing is slow, and many files are copies.
    for path in {path.read_bytes(): path for path in directory.rglob("*.cali")}.values():
        records, metadata = caliperreader.read_caliper_contents(str(path))
        point = tuple(metadata.get(key) for key in (*keys, "mpi.world.size"))
        for record in records:
            if record.get("path") == ["main"] and None not in point:
                times[point].add(float(record["max#inclusive#sum#time.duration"]))
    return times


@pytest.mark.parametrize(
    ("campaign", "keys", "min_point_count"),
    [
        ("sorting-small", ["algorithm", "input_size", "input_type"], 500),
        ("sorting-large", ["Algorithm", "InputSize", "InputType"], 1159),
    ],
)
def test_scaling_covers_the_sorting_campaigns(campaign, keys, min_point_count):
    directory = get_campaign_directory(campaign)
    expected_times = read_slowest_main(directory, keys)
    table = pg.scaling(pg.read(directory)).table.query("path == 'main'").dropna(subset=keys)
    points = table.groupby([*keys, "ranks"])
    assert points.ngroups >= min_point_count
    for point, rows in points:
        times = list(expected_times[tuple(map(str, point))])
        if len(rows) == 1 and len(times) <= 2:
            assert rows["time"].item() == pytest.approx(np.mean(times))
        assert rows["time"].between(min(times) * (1 - 1e-9), max(times) * (1 + 1e-9)).all()


@pytest.fixture(scope="module")
def four_machines():
    return pg.read(get_campaign_directory("rajaperf-four-machines"))


def test_four_machines_have_ten_repeats_and_are_never_pooled(four_machines):
    design = pg.design(four_machines)
    assert design.configurations["runs"].tolist() == [10] * 26
    table = pg.stats(four_machines).table
    assert set(table["n"]) == {10}
    triad = table[table["path"].str.endswith("Stream_TRIAD") & (table["instrumentation"] == "plain")]
    assert triad.groupby("directory")["mean"].min().to_dict() == pytest.approx(
        {"spr-ddr": 8.639, "spr-hbm": 3.618, "p9-v100": 1.208, "epyc-mi250x": 0.3955}, rel=1e-3
    )


def test_flop_count_of_dbl_min_is_zero(four_machines):
    is_dbl_min = four_machines.data["Flops/Rep"] == 2.22507e-308
    assert set(four_machines.data["flops"][is_dbl_min].dropna()) == {0}


def test_hosts_alone_separate_ddr_from_hbm(four_machines, tmp_path):
    for index, source in enumerate(four_machines.where(variant="RAJA_Seq").runs["source"]):
        (tmp_path / f"{index}-{re.search('spr-(...)', source)[1]}.cali").symlink_to(source)
    runs = pg.read(tmp_path).runs
    assert ((runs["host group"] == "fast-hosts") == runs["source"].str.endswith("hbm.cali")).all()


def test_studies_pair_the_four_machines(four_machines):
    table = pg.compare(four_machines, by="directory", baseline="spr-ddr").table
    triad = table[table["path"].str.endswith("Stream_TRIAD") & (table["directory"] == "spr-hbm")]
    assert triad["ratio"].tolist() == pytest.approx([3.618 / 8.639] * 2, rel=0.02)
    assert set(triad["n_baseline"]) == {10}
    assert {"p9-v100", "epyc-mi250x"} <= set(pg.tunings(four_machines).table["directory"])
    directory = get_campaign_directory("rajaperf-four-machines")
    gate = pg.check(directory / "spr-hbm", directory / "spr-ddr")
    assert (gate.verdict, set(gate.table["n_candidate"])) == ("failed", {10})


@pytest.mark.parametrize("study", [pg.stats, pg.rates, pg.hotspots, lambda gf: pg.compare(gf, by="variant")])
def test_studies_omit_ancestors_kept_only_as_a_path(study):
    gf = pg.read(SAMPLES / "rajaperf" / "sizes").select(["Stream_ADD", "Stream_DOT"])
    assert set(study(gf).table["path"]) == {"RAJAPerf/Stream/Stream_ADD", "RAJAPerf/Stream/Stream_DOT"}

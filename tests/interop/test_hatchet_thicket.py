"""Hatchet and Thicket compute the same results on exported objects as on those from their own readers."""

import hatchet
import numpy as np
import pandas as pd
import pytest
import thicket

import perfgrove as pg
from perfgrove.utils.notes import Note
from support import CASES, SAMPLES, get_first_column, get_public_path, write_cali

pytestmark = pytest.mark.filterwarnings("ignore")

FILES = [
    str(SAMPLES / "rajaperf" / "ranks" / n / f"{v}_Seq-direct.cali") for n in "12" for v in ("Base", "RAJA")
]
FILES[3] = FILES[3].replace("direct", "new")
AVG = "Avg time/rank"


def read_thicket(files, **options):
    return thicket.Thicket.from_caliperreader(files, disable_tqdm=True, **options)


@pytest.fixture(scope="module")
def gf():
    return pg.read(FILES)


@pytest.fixture(scope="module")
def reference():
    return read_thicket(FILES)


def index_by_path(table, columns):
    rows = table.reset_index()
    rows["node"] = ["/".join(ancestor.frame["name"] for ancestor in node.path()) for node in rows["node"]]
    return rows.set_index(table.index.names)[columns].astype(float).sort_index()


def assert_tables_equal(exported, reference, columns=(AVG, "Reps", "Total time (exc)")):
    pd.testing.assert_frame_equal(
        index_by_path(exported.dataframe, list(columns)), index_by_path(reference.dataframe, list(columns))
    )


def test_to_thicket_matches_the_native_reader(gf, reference):
    exported = pg.to_thicket(gf)
    assert type(exported) is thicket.Thicket
    assert_tables_equal(
        exported, reference, [name for name in reference.performance_cols if name != "BlockSize"]
    )
    assert exported.dataframe["name"].tolist() == reference.dataframe["name"].tolist()
    assert exported.profile_mapping == reference.profile_mapping
    keys = ["variant", "tuning", "jobsize", "cmdline", "omp_version", "launchdate"]
    assert exported.metadata[keys].to_dict() == reference.metadata[keys].to_dict()
    assert {AVG, "time (inc)"} <= set(exported.inc_metrics) - set(exported.exc_metrics)
    assert {f"{AVG} (exc)", "time"} <= set(exported.exc_metrics)
    assert exported.tree(AVG, indices=exported.profile[0]) == reference.tree(AVG, indices=exported.profile[0])


def test_thicket_operations_match_on_exported_objects(gf, reference):
    exported = pg.to_thicket(gf)
    query = thicket.query.Query().match(".", lambda rows: rows["name"].eq("Comm").any()).rel("*")
    for operation in (
        lambda tk: tk.filter_metadata(lambda run: run["jobsize"] == 2),
        lambda tk: tk.groupby("variant")["RAJA_Seq"],
        lambda tk: tk.query(query, update_inc_cols=False),
        lambda tk: tk.intersection(),
    ):
        assert_tables_equal(operation(exported), operation(reference))
    exported_copy, reference_copy = exported.deepcopy(), reference.deepcopy()
    for statistic in (thicket.stats.mean, thicket.stats.median, thicket.stats.std, thicket.stats.maximum):
        names = statistic(exported_copy, columns=[AVG])
        statistic(reference_copy, columns=[AVG])
        assert_tables_equal(exported_copy.statsframe, reference_copy.statsframe, names)


def test_exported_and_native_thickets_concatenate(reference):
    halves = [pg.to_thicket(pg.read(FILES[:2])), read_thicket(FILES[2:])]
    assert_tables_equal(thicket.Thicket.concat_thickets(halves, disable_tqdm=True), reference)
    pairs = [
        [read(file) for file in FILES[:2]]
        for read in (lambda file: pg.to_thicket(pg.read(file)), read_thicket)
    ]
    exported, native = (
        thicket.Thicket.concat_thickets(pair, axis="columns", headers=["a", "b"], disable_tqdm=True)
        for pair in pairs
    )
    assert exported.dataframe["b", AVG].tolist() == native.dataframe["b", AVG].tolist()
    with pytest.raises(pg.PerfgroveError, match="along its columns"):
        pg.from_thicket(exported)


def test_hatchet_operations_match_on_exported_objects():
    exported = [pg.to_hatchet(pg.read(file)) for file in FILES[:2]]
    reference = [hatchet.GraphFrame.from_caliperreader(file) for file in FILES[:2]]
    assert pg.to_hatchet(pg.read(FILES[0]), node_ordering=True).tree(AVG) == reference[0].tree(AVG)
    assert_tables_equal(exported[1] / exported[0], reference[1] / reference[0])
    assert_tables_equal(exported[1] - exported[0], reference[1] - reference[0])
    assert_tables_equal(*(frames[0].filter([{"name": "Comm.*"}, "*"]) for frames in (exported, reference)))


def test_ranks_are_padded_as_in_hatchet(tmp_path):
    records = [("main", {"sum#time.duration": 1, "mpi.rank": rank}) for rank in range(4)]
    path = write_cali(tmp_path / "a.cali", [*records, ("main/io", {"sum#time.duration": 8, "mpi.rank": 2})])
    exported = pg.to_hatchet(pg.read(path))
    assert exported.dataframe.index.names == ["node", "rank"]
    times = index_by_path(exported.dataframe, "time")
    assert sorted(times["main/io"]) == [0, 0, 0, 8]
    assert index_by_path(pg.to_hatchet(pg.read(path), rank="mean").dataframe, "time")["main/io"] == 2
    assert get_first_column(pg.from_hatchet(exported.deepcopy()), "time", rank="min")["main/io"] == 8
    assert "io" in exported.tree()


@pytest.mark.parametrize(
    "source",
    [FILES, CASES / "subset-of-ranks", CASES / "timeseries-collapse", SAMPLES / "caliper" / "names.cali"],
)
def test_round_trip_is_lossless(source):
    gf = pg.read(source).derive(ms="1000 * time").with_notes(Note("example", "A note."))
    exported = pg.to_thicket(gf)
    restored = pg.from_thicket(exported)
    for name in ("nodes", "runs", "data", "threads", "series"):
        table = getattr(gf, name)
        assert table is None or table.equals(getattr(restored, name))
    copy = pg.from_thicket(exported.deepcopy())
    assert copy.notes == gf.notes
    assert copy.notes[-1].code == restored.notes[-1].code == "example"
    assert copy.metrics.sort_index().equals(gf.metrics.sort_index())
    assert copy.runs["source"].tolist() == gf.runs["source"].tolist()
    assert copy.runs.select_dtypes("datetime").equals(gf.runs.select_dtypes("datetime"))
    for metric in gf.metrics.index:
        pd.testing.assert_frame_equal(copy.table(metric), gf.table(metric), check_like=True)


def test_round_trip_keeps_added_columns_and_metadata(gf):
    exported = pg.to_thicket(gf)
    exported.dataframe["ratio"] = 2.0 + 0 * exported.dataframe[AVG]
    exported.metadata["site"] = "lab"
    restored = pg.from_thicket(exported)
    assert set(restored.data["ratio"]) == {2}
    assert restored.metric("ratio").merge == "none"
    assert set(restored.runs["site"]) == {"lab"}


def test_from_thicket_converts_squashed_and_aggregated_thickets(gf):
    exported = pg.to_thicket(gf.where(variant="Base_Seq"))
    squashed = pg.from_thicket(exported.query([{"name": "Comm"}, "*"], multi_index_mode="all"))
    assert set(squashed.metrics.index[squashed.metrics["merge"] == "sum"]) == {
        "time",
        "calls",
        "reps",
        "flops",
        "bytes",
    }
    assert "Bytes/Rep (inc)" not in squashed.data
    averaged = pg.from_thicket(exported.groupby("jobsize").agg(np.mean, disable_tqdm=True))
    assert (
        averaged.table().loc["RAJAPerf"].tolist()
        == gf.where(variant="Base_Seq").table().loc["RAJAPerf"].tolist()
    )


def test_from_thicket_matches_pg_read(gf, reference):
    converted = pg.from_thicket(reference)
    order = [converted.runs["source"].tolist().index(file) for file in FILES]
    for metric in ("time (inc)", "time", "time (inc) max", "calls", "flops"):
        expected = gf.table(metric)
        assert np.allclose(converted.table(metric).loc[expected.index, order], expected, equal_nan=True)
    assert converted.metric(AVG).scope == "inclusive"
    assert converted.runs["backend"].tolist() == ["Seq"] * 4


@pytest.mark.parametrize("name", ["lulesh-region-profile-8rank-2.8.cali", "lulesh-spot-mpi-2.5.cali"])
def test_public_caliper_files_convert_in_both_directions(name):
    path = str(get_public_path("caliper") / name)
    reference, gf = hatchet.GraphFrame.from_caliperreader(path), pg.read(path)
    metric = "time" if "region" in name else AVG
    # Hatchet's reader gives some ranks of a root a second row, of zeros.
    expected = index_by_path(reference.dataframe, metric).groupby(reference.dataframe.index.names).sum()
    assert index_by_path(pg.to_hatchet(gf).dataframe, metric).to_dict() == expected.to_dict()
    assert get_first_column(pg.from_hatchet(reference)) == pytest.approx(get_first_column(gf), abs=1e-6)


@pytest.mark.parametrize(
    ("reader", "source", "options"),
    [
        ("from_tau", "hatchet/tau-cpi-mpi", {}),
        ("from_hpctoolkit", "hatchet/hpctoolkit-cpi-database", {}),
        ("from_hpctoolkit_latest", "hpctoolkit-v4/cpi", {"parallel_profiles_mode": True}),
        ("from_cprofile", "hatchet/cprofile/cprofile-cycle.pstats", {}),
        ("from_gprof_dot", "hatchet/gprof2dot-cpi/callgrind.dot.64042.0.1", {}),
        ("from_timemory", "hatchet/timemory/wall.tree.json", {}),
    ],
)
def test_from_hatchet_total_matches_pg_read(reader, source, options):
    converted = pg.from_hatchet(getattr(hatchet.GraphFrame, reader)(str(get_public_path(source)), **options))
    expected = pg.read(get_public_path(source))
    if options:
        expected = expected.select(subtree="main thread")  # Hatchet reads no other thread.
    (metric,) = expected.get_default_metrics(inclusive=False)
    assert converted.table(metric).sum().item() == pytest.approx(expected.table(metric).sum().item())


def test_versions_stay_strings_and_missing_metadata_compares_false(tmp_path):
    write_cali(tmp_path / "a.cali", [("main", 1.0)], version="1.10", nodes=2)
    write_cali(tmp_path / "b.cali", [("main", 2.0)], version="1.1")
    exported = pg.to_thicket(pg.read(tmp_path))
    assert sorted(exported.metadata["version"]) == ["1.1", "1.10"]
    assert exported.filter_metadata(lambda run: run["nodes"] == 2).dataframe["time"].tolist() == [1]


def test_runs_of_one_file_get_distinct_profiles():
    gf = pg.read(SAMPLES / "rajaperf" / "passes" / "RAJAPerf-timing-Average.csv")
    assert len(set(pg.to_thicket(gf).profile)) == len(gf.runs) > 1


def test_invalid_arguments_raise_perfgrove_error(gf):
    with pytest.raises(pg.PerfgroveError, match="Hatchet holds one run"):
        pg.to_hatchet(gf)
    for convert in (pg.to_hatchet, pg.to_thicket, pg.from_hatchet, pg.from_thicket):
        with pytest.raises(pg.PerfgroveError, match="expected a"):
            convert("run.cali")


def test_exported_objects_serialize_with_to_json(gf):
    exported = pg.to_thicket(gf)
    assert_tables_equal(thicket.Thicket.from_json(exported.to_json()), exported)
    assert pg.to_hatchet(pg.read(FILES[0])).to_json().startswith("{")


def test_inclusive_nanosecond_time_converts_in_both_directions():
    files = sorted(map(str, get_public_path("thicket/quartz-gcc-O3").iterdir()))[:2]
    reference, exported = read_thicket(files), pg.to_thicket(pg.read(files))
    assert_tables_equal(exported, reference, ["time", "time (exc)"])
    assert "time" in set(exported.inc_metrics) - set(exported.exc_metrics)

    raw = index_by_path(reference.dataframe, ["time", "time (exc)"]).loc["RAJAPerf/Stream"].sum() / 1e9
    squashed = exported.query([{"name": "Stream"}, "*"], multi_index_mode="all")
    for ensemble, path in (
        (reference, "RAJAPerf/Stream"),
        (exported.deepcopy(), "RAJAPerf/Stream"),
        (squashed, "Stream"),
    ):
        restored = pg.from_thicket(ensemble)
        assert restored.table("time (inc)").loc[path].sum() == pytest.approx(raw["time"])
        assert restored.table("time").loc[path].sum() == pytest.approx(raw["time (exc)"], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "hatchet_column", "metric"),
    [
        ("xsbench-cuda-activity-profile-2.8.cali", "time (gpu)", "gpu time"),
        ("sort-spot-cuda-gputime-2.10.cali", "Avg GPU Time/rank", "gpu time (inc)"),
    ],
)
def test_from_hatchet_maps_gpu_time_columns(name, hatchet_column, metric):
    frame = hatchet.GraphFrame.from_caliperreader(str(get_public_path("caliper") / name))
    measured = index_by_path(frame.dataframe, hatchet_column).loc[lambda seconds: seconds > 0]
    converted = pg.from_hatchet(frame)
    assert converted.get_default_metrics(inclusive=False) == ["time", "gpu time"]
    assert converted.table(metric)[0].loc[measured.index].tolist() == pytest.approx(measured.tolist())


def test_read_parses_thicket_json(reference, tmp_path):
    (tmp_path / "runs.json").write_text(reference.to_json())
    gf = pg.read(tmp_path / "runs.json")
    files = reference.profile_mapping
    roots = index_by_path(reference.dataframe, AVG)["RAJAPerf"].rename(files)
    assert dict(zip(gf.runs["source"], gf.table().loc["RAJAPerf"], strict=True)) == pytest.approx(
        roots.to_dict()
    )
    assert sorted(gf.runs["ranks"]) == [1, 1, 2, 2]


def test_hatchet_round_trip_keeps_note_codes():
    gf = pg.read(FILES[0]).with_notes(Note("example", "A note."))
    assert pg.from_hatchet(pg.to_hatchet(gf).deepcopy()).notes[-1].code == "example"

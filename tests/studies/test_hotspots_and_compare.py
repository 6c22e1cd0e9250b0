import math
import pickle

import pytest

import perfgrove as pg
from support import CASES, SAMPLES, get_first_column, get_public_path, write_cali

approx = pytest.approx
RUNS = SAMPLES / "rajaperf"


def read_case(name, baseline, candidate):
    return pg.read(CASES / name / baseline), pg.read(CASES / name / candidate)


def get_ratios(result):
    return result.table.set_index("path")["ratio"].to_dict()


def make_suite(path, kernels, **metadata):
    """Return a synthetic RAJAPerf run from `kernels`, a dict of (seconds, reps) by name."""
    records = [
        (f"RAJAPerf/Stream/Stream_{name}", {"sum#time.duration": seconds, "Reps": reps})
        for name, (seconds, reps) in kernels.items()
    ]
    return pg.read(write_cali(path, records, **{"variant": "Base_Seq", **metadata}))


def test_hotspots_are_sorted_by_exclusive_time():
    table = pg.hotspots(pg.read(CASES / "inclusive-resummed")).table
    assert table[["path", "time", "share"]].values.tolist() == [
        ["main/solve", 5, 0.5],
        ["main/solve/dot", 3, 0.3],
        ["main", 2, 0.2],
    ]


def test_hotspots_are_per_configuration():
    result = pg.hotspots(pg.read(SAMPLES / "heat/strong"), top=1)
    assert result.table["ranks"].tolist() == [1, 2, 4, 8, 16]
    assert result.table["time"].tolist() == approx(
        [3.2, 1.6, 0.8 * 4.5 / 4, 0.4 * 8.5 / 8, 0.2 * 16.5 / 16], rel=0.03
    )
    assert len(result.plot().data) == 5


def test_hotspots_separate_gpu_time_from_host_time():
    table = pg.hotspots(pg.read(get_public_path("caliper/xsbench-cuda-activity-profile-2.8.cali"))).table
    assert table.groupby("metric")["share"].sum().tolist() == approx([1, 1])
    assert table[table["metric"] == "gpu time"]["time"].sum() == approx(0.133127)


def test_one_sided_nodes_have_a_status_and_no_ratio():
    result = pg.compare(*read_case("ratio-one-sided", "b.cali", "a.cali"))
    table = result.table.set_index("path")
    assert table.loc["main/both", ["ratio", "delta", "status"]].tolist() == [2, 2, "both"]
    assert table.loc[["main/only_a", "main/only_b"], "status"].tolist() == ["candidate only", "baseline only"]
    assert table.loc[["main/only_a", "main/only_b"], "ratio"].isna().all()
    assert "candidate only" in result.tree()


def test_nodes_match_by_path_not_by_position():
    ratios = get_ratios(pg.compare(*read_case("node-identity", "a.cali", "b.cali")))
    assert ratios["main/beta"] == 10
    assert math.isnan(ratios["main/alpha"])


def test_selection_preserves_ratios():
    sides = read_case("ratio-then-filter", "b.cali", "a.cali")
    assert set(get_ratios(pg.compare(*sides)).values()) == {2}
    assert set(get_ratios(pg.compare(*(side.select("x") for side in sides))).values()) == {2}


def test_zero_baseline_has_no_ratio_and_disjoint_paths_raise_error(tmp_path):
    zero, one, other = (
        pg.read(write_cali(tmp_path / f"{name}{time}.cali", [(name, time)]))
        for name, time in (("a", 0), ("a", 1), ("b", 1))
    )
    assert math.isnan(get_ratios(pg.compare(zero, one))["a"])
    with pytest.raises(pg.PerfgroveError, match="share no call path"):
        pg.compare(one, other)


def test_kernels_compare_per_rep_and_groups_over_common_kernels(tmp_path):
    baseline = make_suite(
        tmp_path / "a.cali", {"ADD": (1, 10), "DOT": (3, 10), "MUL": (50, 10), "COPY": (1e-6, 0)}
    )
    candidate = make_suite(tmp_path / "b.cali", {"ADD": (4, 20), "DOT": (3, 10), "COPY": (7, 10)})
    ratios = get_ratios(pg.compare(baseline, candidate))
    assert (ratios["RAJAPerf/Stream/Stream_ADD"], ratios["RAJAPerf/Stream/Stream_DOT"]) == approx((2, 1))
    assert ratios["RAJAPerf"] == ratios["RAJAPerf/Stream"] == approx((2 + 3) / (1 + 3))
    assert math.isnan(ratios["RAJAPerf/Stream/Stream_COPY"])


def test_two_directories_are_paired_by_configuration():
    table = pg.compare(pg.read(RUNS / "same-build/01"), pg.read(RUNS / "changed-build/01")).table
    daxpy = table[table["path"] == "RAJAPerf/Basic/Basic_DAXPY"].set_index("variant")
    assert len(daxpy) == 4
    for variant, row in daxpy.iterrows():
        baseline, candidate = (
            get_first_column(pg.read(RUNS / f"{build}-build/01/{variant}-default.cali.gz"))[row["path"]]
            for build in ("same", "changed")
        )
        assert row["ratio"] == approx(candidate / baseline)


def test_title_names_the_changed_key():
    result = pg.compare(pg.read(RUNS / "sizes/1000"), pg.read(RUNS / "sizes/10000"))
    assert "problem_size 1000 → 10000" in result.title
    assert result.table["variant"].nunique() == 4


def test_title_lists_two_changed_keys_and_note_lists_all(tmp_path):
    for n in (1, 2):
        make_suite(
            tmp_path / f"{n}.cali", {"ADD": (1, 1)}, compiler=f"cc{n}", flags=f"-O{n}", library=f"lib{n}"
        )
    result = pg.compare(pg.read(tmp_path / "1.cali"), pg.read(tmp_path / "2.cali"))
    assert result.title.count("→") == 2 and "and 1 more" in result.title
    (note,) = (note for note in result.notes if note.startswith("The sides differ"))
    assert all(change in note for change in ("cc1 → cc2", "-O1 → -O2", "lib1 → lib2"))


def test_csv_files_pair_with_cali_files_despite_missing_metadata():
    table = pg.compare(pg.read(RUNS / "passes/*.csv"), pg.read(RUNS / "passes/*.cali")).table
    assert table[table["path"].str.endswith("SORT")]["ratio"].tolist() == approx([1, 1, 1], rel=0.01)


def test_sides_without_matching_configuration_raise_error():
    sizes = pg.read(RUNS / "sizes").where(variant="Base_Seq")
    with pytest.raises(pg.PerfgroveError, match="problem_size"):
        pg.compare(sizes.where("problem_size <= 10000"), sizes.where("problem_size > 10000"))


def test_slower_is_red_and_faster_is_blue():
    sides = read_case("ratio-then-filter", "b.cali", "a.cali")
    assert set(pg.compare(*sides).tree().outline["colour"]) == {"much slower"}
    assert set(pg.compare(*sides[::-1]).tree().outline["colour"]) == {"much faster"}
    assert list(pg.compare(*sides).plot().data[0].x) == [1, 1, 1]


def test_comparison_of_paths_survives_pickling():
    directory = CASES / "ratio-then-filter"
    result = pg.compare(directory / "b.cali", str(directory / "a.cali"), metric=["time", "time (inc)"])
    restored = pickle.loads(pickle.dumps(result))
    assert set(restored.table["metric"]) == {"time", "time (inc)"}
    assert set(restored.table["ratio"].dropna()) == {2}
    assert restored.tree(depth=2).text() == result.tree(depth=2).text()
    assert restored.plot(top=2).to_json() == result.plot(top=2).to_json()


def test_metadata_key_named_side_is_an_ordinary_key(tmp_path):
    for build, seconds in (("baseline", 1), ("candidate", 3)):
        for side in (10, 20):
            write_cali(tmp_path / build / f"{side}.cali", [("main", seconds * side)], side=side)
    table = pg.compare(tmp_path / "baseline", tmp_path / "candidate").table
    assert table[["side", "ratio"]].to_numpy().tolist() == [[10, 3], [20, 3]]


def test_finding_omits_regions_without_time(tmp_path):
    path = write_cali(tmp_path / "run.cali", [("main", 0.0), ("main/solve", 2.0)])
    assert pg.hotspots(path).findings == ["main/solve takes the most time (2.00 s, 100.0%)."]

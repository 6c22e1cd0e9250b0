import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from perfgrove.statistics.clustering import build_hierarchy
from support import SAMPLES, get_campaign_directory, write_cali


def get_partition(items, labels):
    return {frozenset(np.array(items)[np.array(labels) == label]) for label in set(labels)}


def test_four_machines_cluster_like_ward_linkage_of_the_raw_counters():
    gf = pg.read(get_campaign_directory("rajaperf-four-machines"))
    result = pg.clusters(gf, count=4)
    runs = gf.where(directory="spr-ddr", instrumentation="top-down", tuning="default")
    metrics = ["Frontend bound", "Bad speculation", "Retiring", "Core bound", "Memory bound"]
    means = runs.data[runs.is_kernel[runs.data["node"]]].groupby("node")[metrics].mean().dropna()
    expected = get_partition(runs.paths[means.index], fcluster(linkage(means, "ward"), 4, "maxclust"))
    assert get_partition(result.table["path"], result.table["cluster"]) == expected
    triad = result.table.set_index("path").loc["RAJAPerf/Stream/Stream_TRIAD"]
    assert [triad["memory_bound"], triad["speedup on p9-v100"]] == pytest.approx([0.908, 7.149], rel=1e-3)
    assert result.profiles["speedup on spr-hbm"].idxmax() == result.profiles["memory_bound"].idxmax()


def test_representative_is_nearest_to_the_centre_of_its_cluster(tmp_path):
    misses = {"a": 10, "b": 11, "c": 12, "d": 13, "e": 14, "x": 50, "y": 51, "z": 52}
    records = [(name, {"sum#time.duration": 1.0, "sum#misses": count}) for name, count in misses.items()]
    result = pg.clusters(write_cali(tmp_path / "run.cali", records), metrics=["sum#misses", "time"])
    assert result.representatives == ["c", "y"]
    assert result.profiles[["members", "sum#misses"]].to_numpy().tolist() == [[5, 12], [3, 51]]
    assert len(result.plot().layout.yaxis.ticktext) == 8
    assert [label.partition(" ")[2] for label in result.plot(top=2).layout.yaxis.ticktext] == ["+4", "+2"]


def test_heat_has_a_reader_rank_and_a_slow_rank():
    result = pg.clusters(SAMPLES / "heat" / "strong" / "ranks-16.cali")
    assert get_partition(result.table["rank"], result.table["cluster"]) == {
        frozenset({0}),
        frozenset({3}),
        frozenset(range(16)) - {0, 3},
    }


def test_ranks_that_differ_only_by_noise_are_one_cluster(tmp_path):
    times = np.random.default_rng(0).normal(1, 0.005, 32)
    records = [
        ("main", {"sum#time.duration": float(time), "mpi.rank": rank}) for rank, time in enumerate(times)
    ]
    assert pg.clusters(write_cali(tmp_path / "run.cali", records)).findings == ["All 32 ranks behave alike."]


def test_sampled_hierarchy_keeps_a_single_outlier():
    points = np.random.default_rng(0).normal(0, 0.001, (20_000, 3))
    points[:5000, 0] += 1
    points[12_345, 1] += 1
    hierarchy = build_hierarchy(points)
    assert np.bincount(hierarchy.assign_clusters(hierarchy.find_count_by_distance(0.05))).tolist() == [
        14_999,
        5000,
        1,
    ]


@pytest.mark.parametrize(("of", "message"), [(None, "topdown"), ("ranks", "hatchet-region-profile")])
def test_clusters_error_names_required_input(of, message):
    with pytest.raises(NotApplicableError, match=message):
        pg.clusters(SAMPLES / "rajaperf" / "sizes" / "1000", of=of)

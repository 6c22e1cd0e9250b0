"""The files that the ranks of one job wrote are one run. All files are synthetic."""

import shutil

import pytest

import perfgrove as pg
from support import CASES, write_cali

CASE = CASES / "campaigns/per-rank-cali"


def write_rank(path, rank, seconds, world_size=4, **metadata):
    metadata |= {"mpi.world.size": world_size} if world_size else {}
    return write_cali(path, [("main", {"sum#time.duration": float(seconds), "mpi.rank": rank})], **metadata)


def get_times_by_rank(gf):
    """Return a dict from rank to seconds for each run, in order of their times."""
    runs = [dict(zip(rows["rank"], rows["time"], strict=True)) for _, rows in gf.data.groupby("run")]
    return sorted(runs, key=lambda times: min(times.values()))


def test_eight_files_are_one_run_of_eight_ranks():
    gf = pg.read(CASE / "old")
    assert gf.runs["ranks"].tolist() == [8]
    assert not {"mpi.rank", "ranks recorded"} & set(gf.runs)
    assert gf.table("time", rank=3).loc["main/solve", 0] == 5.066216
    assert pg.imbalance(gf).table.set_index("path").loc["main/solve", "max"] == 5.066216
    assert len(pg.read(CASE).runs) == 2


LAYOUTS = {
    "directories": lambda job, rank: (f"repeat{job}/rank-{rank}.cali", {}),
    "names": lambda job, rank: (f"run{job}-rank{rank}.cali", {}),
    "rank first": lambda job, rank: (f"{rank}.{job}.cali", {}),
    "words": lambda job, rank: (f"{'cab'[job]}_{rank}.cali", {}),
    "rank directories": lambda job, rank: (f"repeat{job}/{rank}/profile.cali", {}),
    "job ids": lambda job, rank: (f"{(7 * job + 5 * rank) % 23}.cali", {"jobid": job, "pid": 9 * job + rank}),
    "parameters": lambda job, rank: (f"{(7 * job + 5 * rank) % 23}.cali", {"size": job, "host": f"n{rank}"}),
    "dates": lambda job, rank: (f"{(7 * job + 5 * rank) % 23}.cali", {"launchdate": 10**9 + 20 * job + rank}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("missing", [None, (1, 0), (0, 2)])
def test_repeats_of_job_remain_separate_runs(tmp_path, layout, missing):
    expected = [
        {rank: 10 * job + rank + 1 for rank in range(4) if (job, rank) != missing} for job in range(3)
    ]
    for job, times in enumerate(expected):
        for rank, seconds in times.items():
            name, metadata = LAYOUTS[layout](job, rank)
            write_rank(tmp_path / name, rank, seconds, **metadata)
    gf = pg.read(tmp_path)
    assert get_times_by_rank(gf) == expected
    assert sorted(gf.table("time").loc["main"]) == [sum(times.values()) / len(times) for times in expected]
    assert gf.runs["ranks"].tolist() == [4] * 3
    assert any("(3 of 4 ranks)" in note for note in gf.notes) == (missing is not None)


def test_ambiguous_job_assignment_adds_note(tmp_path):
    for name, rank, seconds in (("a", 0, 1), ("b", 1, 2), ("c", 0, 3), ("d", 1, 4)):
        write_rank(tmp_path / f"{name}.cali", rank, seconds, world_size=2)
    gf = pg.read(tmp_path)
    assert get_times_by_rank(gf) == [{0: 1, 1: 2}, {0: 3, 1: 4}]
    assert gf.notes[-1].startswith("No metadata identifies which per-rank files")


def test_a_job_with_a_directory_per_host_is_one_run(tmp_path):
    for rank in range(4):
        write_rank(tmp_path / f"node{17 + rank // 2}/{rank}.cali", rank, rank + 1, cells=100 + rank)
    gf = pg.read(tmp_path)
    assert (get_times_by_rank(gf), gf.runs["cells"].item()) == ([{0: 1, 1: 2, 2: 3, 3: 4}], 100)
    assert "The ranks differ in cells" in gf.notes[0]


@pytest.mark.parametrize(
    "difference", [{"world_size": 8}, {"launchdate": 10**9 + 3600}, {"jobid": 2}, {"variant": "b"}]
)
def test_files_of_different_jobs_never_merge(tmp_path, difference):
    metadata = {"launchdate": 10**9, "jobid": 1, "variant": "a"}
    write_rank(tmp_path / "0.cali", 0, 1, **metadata)
    write_rank(tmp_path / "1.cali", 1, 2, **metadata | difference)
    assert get_times_by_rank(pg.read(tmp_path)) == [{0: 1}, {1: 2}]


def test_the_same_rank_of_several_jobs_gives_several_runs(tmp_path):
    for job in range(3):
        write_rank(tmp_path / f"{job}.cali", 0, job + 1)
    assert pg.read(tmp_path).table("time").loc["main"].tolist() == [1, 2, 3]


def test_job_without_world_size_is_merged(tmp_path):
    for rank, name in enumerate("abc"):
        write_rank(tmp_path / f"{name}.cali", rank, rank + 1, world_size=None)
    gf = pg.read(tmp_path)
    assert (gf.runs["ranks"].tolist(), gf.table("time").loc["main", 0]) == ([3], 2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("regions_{rank}.csv", "region,rank,seconds\nmain,{rank},{seconds}\n"),
        ("rank{rank}.csv", "region,rank,seconds\nmain,{rank},{seconds}\n"),
        ("app.rank_{rank}.csv", "region,seconds\nmain,{seconds}\n"),
        ("rank{rank}/regions.csv", "region,seconds\nmain,{seconds}\n"),
        ("{rank}.json", '[{{"path": "main", "mpi.rank": {rank}, "sum#time.duration": {seconds}}}]'),
    ],
)
def test_rank_files_of_other_formats_are_merged(tmp_path, name, content):
    for rank in range(3):
        path = tmp_path / name.format(rank=rank)
        path.parent.mkdir(exist_ok=True)
        path.write_text(content.format(rank=rank, seconds=rank + 1))
    gf = pg.read(tmp_path)
    assert (get_times_by_rank(gf), gf.runs["ranks"].tolist()) == ([{0: 1, 1: 2, 2: 3}], [3])


def test_rank_count_in_file_name_is_not_parsed_as_rank(tmp_path):
    for count in (1, 2, 4):
        (tmp_path / f"rank{count}.csv").write_text(f"region,seconds\nmain,{8 / count}\n")
    assert pg.read(tmp_path).table("time").loc["main"].tolist() == [8, 4, 2]


def test_a_copied_job_counts_once(tmp_path):
    for name in ("a", "b"):
        shutil.copytree(CASE / "old", tmp_path / name)
    pg.write(pg.read(CASE / "old"), tmp_path / "job.grove")
    assert pg.read(tmp_path).runs[["ranks", "copies"]].to_numpy().tolist() == [[8, 2]]


def test_duplicate_rank_file_adds_no_run(tmp_path):
    shutil.copytree(CASE / "old", tmp_path / "job")
    shutil.copy(CASE / "old/rank-3.cali", tmp_path / "job/rank-3 (copy).cali")
    shutil.copy(CASE / "old/rank-0.cali", tmp_path)
    gf = pg.read(tmp_path)
    assert gf.runs[["ranks", "copies"]].to_numpy().tolist() == [[8, 2]]
    assert not [note for note in gf.notes if "missing" in note]


def test_snapshot_runs_are_not_merged(tmp_path):
    pg.write(pg.concat([pg.read(file) for file in sorted((CASE / "old").iterdir())]), tmp_path / "a.grove")
    assert len(pg.read(tmp_path / "a.grove").runs) == 8

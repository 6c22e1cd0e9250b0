"""Metadata roles on synthetic campaigns."""

import itertools
import json

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.model.design.arguments import parse_command
from perfgrove.model.design.configurations import group_configurations
from support import CASES, SAMPLES, write_cali

CAMPAIGNS = CASES / "campaigns"


@pytest.fixture
def read_campaign(tmp_path):
    """Write a run per metadata dict, with the time in `seconds` and the path in `file`, and read them."""
    counter = itertools.count()

    def write_and_read(records):
        root = tmp_path / f"campaign-{next(counter)}"
        for index, record in enumerate(records):
            metadata = dict(record)
            seconds = metadata.pop("seconds", 1.0) * (1 + 0.002 * (index * 7 % 5)) + 1e-6 * index
            write_cali(root / metadata.pop("file", f"{index}.cali"), [("main", seconds)], **metadata)
        return pg.read(root)

    return write_and_read


def get_sizes(gf):
    return group_configurations(gf).run_counts.tolist()


@pytest.mark.parametrize(
    ("key", "make_value", "expected_role"),
    [
        ("stamp", lambda run: f"2026-01-0{1 + run % 9}T10:00:0{run % 10}", "provenance"),
        ("began", lambda run: 1_700_000_001 + 37 * run, "provenance"),
        ("tag", lambda run: f"123e4567-e89b-12d3-a456-4266141740{run:02}", "provenance"),
        ("handle", lambda run: f"{0xABCDEF123 * (run + 3):x}", "provenance"),
        ("target", lambda run: f"/scratch/job{run}/state.h5", "provenance"),
        ("rngSeed", lambda run: run % 3, "provenance"),
        ("request_id", lambda run: 500 + run, "provenance"),
        ("env.SLURM_PROCID", lambda run: run % 3, "provenance"),
        ("gpus", lambda run: f"[node{run}:GPU-{run}]", "provenance"),
        ("zones_per_second", lambda run: 12345.678 + 1.37 * run, "result"),
        ("FOM", lambda run: 100 + run, "result"),
        ("solve_time", lambda run: 1.234567 + run % 3, "result"),
        ("gpus", lambda run: 1 + run % 3, "parameter"),
        ("dt", lambda run: [0.1, 0.05, 1 / 128][run % 3], "parameter"),
        ("final_time", lambda run: [0.5, 1.0, 2.0][run % 3], "parameter"),
        ("geometry", lambda run: f"/data/shapes/{'abc'[run % 3]}.msh", "parameter"),
        ("solver_id", lambda run: run % 3, "parameter"),
        ("commit", lambda run: f"{0xABCDEF123 * (run + 3):x}", "parameter"),
        ("env.OMP_PLACES", lambda run: ["cores", "threads", "sockets"][run % 3], "parameter"),
    ],
)
def test_role_is_inferred_from_values_and_name(read_campaign, key, make_value, expected_role):
    gf = read_campaign([{"size": 10 * (1 + run // 3), key: make_value(run)} for run in range(6)])
    assert gf.roles[key] == expected_role
    assert get_sizes(gf) == ([1] * 6 if expected_role == "parameter" else [3, 3])


def test_quotient_and_alias_are_derived_and_do_not_block_an_axis(read_campaign):
    gf = read_campaign(
        {
            "InputSize": size,
            "num_threads": count,
            "num_blocks": size // count,
            "workers": count,
            "seconds": size / count,
        }
        for size in (4096, 8192, 16384)
        for count in (64, 128, 256)
    )
    table = pg.design(gf).table.set_index("key")
    assert table.loc["num_blocks", ["role", "reason"]].tolist() == [
        "derived",
        "equals InputSize / num_threads",
    ]
    assert sorted(table.loc[["num_threads", "workers"], "role"]) == ["derived", "parameter"]
    result = pg.scaling(gf, over="num_threads").table
    assert result.groupby("InputSize").size().to_dict() == {4096: 3, 8192: 3, 16384: 3}
    assert result["efficiency"].to_numpy() == pytest.approx(1, rel=0.02)


def test_key_follows_the_axis_in_one_program_and_is_free_in_another(read_campaign):
    mpi = [{"app": "mpi", "mpi.world.size": count, "lanes": count} for count in (2, 4, 8)]
    gpu = [{"app": "gpu", "mpi.world.size": ranks, "lanes": lanes} for ranks in (1, 2) for lanes in (64, 128)]
    table = pg.scaling(read_campaign(mpi + gpu), kind="strong").table
    assert table.groupby(["app", "lanes"], dropna=False).size().tolist() == [2, 2, 3]


def test_programs_that_differ_in_several_keys_never_share_a_series(read_campaign):
    gpu = {"mpi.world.size": 1, "api": "cuda", "partition": "gpu", "spot.options": "cuda.gputime"}
    mpi = [{"mpi.world.size": n, "api": "mpi", "partition": "cpu", "spot.options": ""} for n in (2, 4, 8)]
    assert pg.scaling(read_campaign([gpu, *mpi]), kind="strong").table["ranks"].tolist() == [2, 4, 8]


@pytest.mark.parametrize("case", ["spot-output/runs", "gpus-key", "caliper-env-starttime"])
def test_provenance_does_not_split_repeats(case):
    assert set(pg.stats(pg.read(CAMPAIGNS / case / "old")).table["n"]) == {5}


@pytest.mark.parametrize(
    ("case", "ratio"), [("spot-output/runs", 1.5), ("gpus-key", 1.5), ("cmdline-pooled", 2)]
)
def test_check_finds_the_regression(case, ratio):
    result = pg.check(CAMPAIGNS / case / "old", CAMPAIGNS / case / "new")
    worst = result.table.iloc[0]
    assert (result.verdict, worst["n_baseline"], worst["n_candidate"]) == ("failed", 5, 5)
    assert worst["ratio"] == pytest.approx(ratio, rel=0.05)


def test_command_line_arguments_are_parameters():
    gf = pg.read(CAMPAIGNS / "cmdline-pooled" / "old")
    assert group_configurations(gf).labels == ["-n=100", "-n=1000"]
    assert len(gf.where("`cmdline -n` > 100").runs) == 5
    assert get_sizes(gf.with_roles(cmdline="provenance", jobname="provenance", source="provenance")) == [10]


def test_output_and_seed_arguments_are_provenance(read_campaign):
    gf = read_campaign(
        {"cmdline": f"[/opt/{run}/app,--seed,{run},-o,out{run}.dat,-P,spot(output={run}.cali){flag}]"}
        for run, flag in enumerate(["", "", "", ",--fast", ",--fast", ",--fast"])
    )
    groups = group_configurations(gf)
    assert dict(zip(groups.labels, groups.run_counts.tolist(), strict=True)) == {
        "--fast=set": 3,
        "--fast=unset": 3,
    }


def test_parse_command():
    assert parse_command("[./bin/amg,in.deck,-n,8,8,-1,--tol=1e-6,amr.levels=2,-v]") == {
        "program": "amg",
        "1": "in.deck",
        "-n": "8 8 -1",
        "--tol": "1e-6",
        "amr.levels": "2",
        "-v": "set",
    }


def test_check_reports_an_argument_that_differs_between_the_sides(read_campaign):
    baseline, candidate = (read_campaign([{"cmdline": f"[app,-n,{n}]", "seconds": n}] * 3) for n in (1, 2))
    assert any("cmdline -n 1 → 2" in note for note in pg.check(baseline, candidate).notes)


def test_counters_separate_runs_but_output_options_do_not(read_campaign):
    options = ["node.order", "node.order,time.variance", "topdown.all,node.order", "topdown.all"]
    groups = group_configurations(read_campaign({"spot.options": text} for text in options))
    assert dict(zip(groups.labels, groups.run_counts.tolist(), strict=True)) == {"plain": 2, "top-down": 2}


def test_directories_that_differ_in_time_are_separate_configurations():
    gf = pg.read(CAMPAIGNS / "hosts-pooled")
    table = pg.rates(gf).table
    assert table["time"].tolist() == pytest.approx([8, 3], rel=0.05)
    assert any("ddr1, hbm1" in note for note in gf.notes)
    pooled = gf.with_roles(directory="provenance", hostname="provenance")
    assert (get_sizes(pooled), pooled.notes) == ([6], ())


@pytest.mark.parametrize(
    ("hosts", "expected_sizes"),
    [
        (["ddr1", "ddr2", "ddr3", "ddr4", "hbm1", "hbm2", "hbm3", "hbm4"], [4, 4]),
        (["n1", "n2", "n1", "n2", "n3", "n3", "n4", "n4"], [4, 4]),
        (["n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8"], [8]),
        (["n1", "n2", "n1", "n2", "n1", "n2", "n1", "n2"], [8]),
    ],
)
def test_hosts_divide_repeats_only_if_they_explain_the_times(read_campaign, hosts, expected_sizes):
    gf = read_campaign({"hostname": host, "seconds": 8 if run < 4 else 3} for run, host in enumerate(hosts))
    assert get_sizes(gf) == expected_sizes


def test_noise_between_directories_is_no_division(read_campaign):
    random = np.random.default_rng(1)
    gf = read_campaign(
        {"size": size, "file": f"{batch}/{size}-{run}.cali", "seconds": float(random.lognormal(0, 0.2))}
        for size, batch, run in itertools.product(range(1, 21), "abc", range(3))
    )
    assert get_sizes(gf) == [9] * 20


def test_noisy_real_repeats_remain_repeats():
    assert get_sizes(pg.read(SAMPLES / "rajaperf" / "same-build")) == [20] * 4


def test_division_pairs_across_the_sides_of_a_check(read_campaign):
    baseline, candidate = (
        read_campaign(
            {"file": f"{machine}/{run}.cali", "seconds": seconds * (slowdown if machine == "hbm" else 1.001)}
            for machine, seconds in (("ddr", 8), ("hbm", 3))
            for run in range(4)
        )
        for slowdown in (1, 2)
    )
    table = pg.check(baseline, candidate).table
    assert dict(zip(table["directory"], table["ratio"], strict=True)) == pytest.approx(
        {"hbm": 2, "ddr": 1}, rel=0.01
    )
    assert table.query("verdict == 'regressed'")["directory"].tolist() == ["hbm"]


def test_declared_roles_survive_operations_and_snapshots(read_campaign, tmp_path):
    gf = read_campaign({"seed": seed, "batch": batch} for seed in (1, 2) for batch in "ab")
    gf = gf.with_roles(seed="parameter", batch="provenance")
    pg.write(gf, tmp_path / "runs.grove")
    stored = pg.read(tmp_path / "runs.grove")
    assert stored.role_assignments == gf.role_assignments
    for frame in (gf, stored, gf.select("main").flat(), gf.callers(), pg.add_metadata(gf, {"site": "x"})):
        assert get_sizes(frame) == [2, 2]
    assert get_sizes(pg.concat([gf.where(seed=1), gf.where(seed=2)])) == [2, 2]


def test_roles_come_from_flag_and_pyproject(read_campaign, tmp_path, monkeypatch, cli):
    read_campaign({"env.BATCH": batch} for batch in "abc")
    directory = tmp_path / "campaign-0"

    def count_repeats(*flags):
        return {
            row["n"] for row in json.loads(cli("stats", directory, "--format", "json", *flags).out)["rows"]
        }

    assert count_repeats() == {1}
    assert count_repeats("--role", "env.BATCH=provenance") == {3}
    assert "Did you mean 'provenance'" in cli("stats", directory, "--role", "env.BATCH=provenence").err
    assert "Did you mean 'env.BATCH'" in cli("stats", directory, "--role", "BATCH=result").err
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(
        '[tool.perfgrove.roles]\nenv.BATCH = "provenance"\nother = "result"\n'
    )
    assert count_repeats() == {3}
    assert count_repeats("--role", "env.BATCH=parameter") == {1}


def test_sweep_parameter_role_is_independent_of_its_name(tmp_path):
    for seed in (1, 2):
        write_cali(tmp_path / str(seed) / "run.cali", [("main", float(seed))])
        record = {"status": "done", "parameters": {"seed": str(seed)}, "repeat": 1}
        (tmp_path / str(seed) / "perfgrove-run.json").write_text(json.dumps(record))
    assert group_configurations(pg.read(tmp_path)).labels == ["seed=1", "seed=2"]


def test_derive_metadata_and_substring(read_campaign):
    gf = read_campaign(
        {"InputSize": 64, "mpi.world.size": n, "hostname": host} for n in (2, 4) for host in ("ddr", "hbm")
    )
    gf = gf.derive_metadata(size_per_rank="InputSize / ranks", is_hbm="'hb' in hostname")
    assert gf.runs["size_per_rank"].tolist() == [32, 32, 16, 16]
    assert (gf.roles["size_per_rank"], gf.roles["is_hbm"]) == ("derived", "parameter")
    assert gf.where("'hb' not in hostname").runs["hostname"].tolist() == ["ddr", "ddr"]
    with pytest.raises(pg.PerfgroveError, match="'ranks' exists"):
        gf.derive_metadata(ranks="2 * ranks")


def test_labels_have_one_form_and_no_documents(read_campaign):
    gf = read_campaign(
        {"spec": json.dumps({"order": order, "mesh": mesh}), "order": order, "mesh": f"/data/v1/{mesh}.msh"}
        for order in ("1% shuffled", "sorted")
        for mesh in "ab"
    )
    assert sorted(group_configurations(gf).labels) == [
        f"{mesh}.msh order={order}" for mesh in "ab" for order in ("1% shuffled", "sorted")
    ]


def test_design_lists_levels_gaps_and_spellings(read_campaign):
    cells = [("Random", 1), ("Random", 1), ("Random", 2), ("random", 1)]
    design = pg.design(
        read_campaign(
            {"order": order, "size": size, "launchdate": run} for run, (order, size) in enumerate(cells)
        )
    )
    assert design.table.set_index("key").loc["order", ["role", "value_count"]].tolist() == ["parameter", 2]
    assert design.levels.query("key == 'order'")["runs"].tolist() == [3, 1]
    assert design.missing.to_dict("records") == [{"size": 2, "order": "random"}]
    assert sorted(design.configurations["runs"]) == [1, 1, 2]
    assert any("'Random' and 'random'" in finding for finding in design.findings)
    assert np.nansum(design.plot().data[0].z) == 4

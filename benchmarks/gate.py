"""The regression gate on real repeats, beside the rules of benchstat, asv and Conbench.

    python benchmarks/gate.py [--splits 500] [--seed 0] [--public DIRECTORY] [--only NAME ...]

Two builds: the runs of one build are split at random, and some kernels of the candidate are slowed
artificially. Nightly: each run in turn is tested against the others as a history. DIRECTORY holds the
thicket/quartz-* and thicket/lassen-repeats profiles from LLNL's Thicket repositories, and the campaign
rajaperf-four-machines, extracted, in campaigns/.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import math
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

import perfgrove as pg
from common import ROOT, SAMPLES, measure_min_seconds
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.operations.selection import filter_runs
from perfgrove.studies.common.column_projection import drop_unused_columns

SAME_BUILD, CHANGED_BUILD = SAMPLES / "rajaperf" / "same-build", SAMPLES / "rajaperf" / "changed-build"
MACHINES = ("spr-ddr", "spr-hbm", "p9-v100", "epyc-mi250x")
CONBENCH_Z_SCORE = 5
FURTHER_SLOWDOWNS = ("runs", "kernels", "values", "all others", "variants")


class Trial(NamedTuple):
    """`factor` slows `injected_count` random cells (all if None), in every variant if `in_all_variants`."""

    name: str
    factor: float = 1.0
    injected_count: int | None = 5
    in_all_variants: bool = False
    run_count: int = 5


NULL_TRIALS = [Trial("unchanged"), Trial("3 runs a side: unchanged", run_count=3)]
QUIET_TRIALS = [*NULL_TRIALS, Trial("5 cells 10% slower", 1.1)]
SLOWDOWN_TRIALS = [Trial("1 cell doubled", 2, injected_count=1), Trial("5 cells 50% slower", 1.5)]
NOISY_TRIALS = [*NULL_TRIALS, *SLOWDOWN_TRIALS]
EXTRA_TRIALS = [
    Trial("5 cells doubled", 2),
    Trial("5 kernels 50% slower in every variant", 1.5, in_all_variants=True),
    Trial("every cell 20% slower", 1.2, injected_count=None),
    Trial("3 runs a side: 1 cell doubled", 2, injected_count=1, run_count=3),
    Trial("3 runs a side: 1 cell tripled", 3, injected_count=1, run_count=3),
    Trial("3 runs a side: 5 cells doubled", 2, run_count=3),
    Trial("10 runs a side: unchanged", run_count=10),
    Trial("10 runs a side: 5 cells 50% slower", 1.5, run_count=10),
]


class Repeats:
    """Runs of one build. The n-th run of each configuration is from the n-th start of the program."""

    def __init__(self, gf: pg.GraphFrame) -> None:
        self.gf = gf = drop_unused_columns([gf, gf], (), ())[0]
        configurations = group_configurations(gf)
        self.keys = configurations.table[configurations.label_keys]
        group, run = configurations.group_of_run, gf.data["run"].to_numpy()
        self.repeat_index = pd.Series(group).groupby(group).cumcount().to_numpy()
        self.cell_of_row = pd.MultiIndex.from_arrays([group[run], gf.paths[gf.data["node"]]])
        rows = gf.data["time"].set_axis(self.cell_of_row).to_frame().assign(repeat=self.repeat_index[run])
        self.times = rows[gf.data["reps"].to_numpy() > 0].set_index("repeat", append=True)["time"].unstack()

    def select_side(
        self, repeat_indices: np.ndarray, slowed_cells: pd.Index, factor: float | np.ndarray
    ) -> pg.GraphFrame:
        """Return the given repeats. `factor` is a number, or has one entry per row of the data."""
        gf = self.gf
        if np.any(factor != 1):
            scale = np.where(self.cell_of_row.isin(slowed_cells), factor, 1)
            names = [name for name in gf.metrics.index if name.startswith("time")]
            gf = dataclasses.replace(
                gf, data=gf.data.assign(**{name: gf.data[name] * scale for name in names})
            )
        return filter_runs(gf, np.isin(self.repeat_index, repeat_indices))

    def find_cells(self, result: pg.Check, *verdicts: str) -> np.ndarray:
        """Return the mask of the cells that have one of `verdicts`."""
        rows = result.table[result.table["verdict"].isin(verdicts)]
        return self.times.index.isin(list(zip(self.find_groups(rows), rows["path"], strict=True)))

    def find_groups(self, rows: pd.DataFrame) -> np.ndarray:
        if self.keys.columns.empty:
            return np.zeros(len(rows), int)
        return pd.MultiIndex.from_frame(self.keys).get_indexer(
            pd.MultiIndex.from_frame(rows[self.keys.columns])
        )

    def run_trial(self, trial: Trial, columns: np.ndarray, rng: np.random.Generator) -> list[float]:
        """Return whether the gate failed and whether it was undecided, then each rule's recall or alarm."""
        cells, (baseline, candidate) = self.times.index, columns.reshape(2, -1)
        slowed_cells = (
            cells
            if trial.injected_count is None
            else cells[rng.choice(len(cells), trial.injected_count, False)]
        )
        if trial.in_all_variants:
            slowed_cells = cells[cells.isin(slowed_cells.get_level_values(1), level=1)]
        result = pg.check(
            self.select_side(baseline, slowed_cells, 1),
            self.select_side(candidate, slowed_cells, trial.factor),
            policy={},
        )
        is_slowed, times = cells.isin(slowed_cells), self.times.to_numpy()
        peers = flag_slowdowns_by_peer_rules(
            times[:, baseline], times[:, candidate] * np.where(is_slowed, trial.factor, 1)[:, None]
        )
        flags = [self.find_cells(result, "regressed") & (result.verdict == "failed"), *peers]
        shares = [rule.any() if trial.factor == 1 else rule[is_slowed].mean() for rule in flags]
        return [result.verdict == "failed", result.verdict == "undecided", *shares]

    def slow_failed_candidate(self, trial: Trial, columns: np.ndarray, rng: np.random.Generator) -> list[str]:
        """Return the verdict after each of FURTHER_SLOWDOWNS, or no verdicts if `trial` does not fail."""
        cells, (baseline, candidate) = self.times.index, columns.reshape(2, -1)
        baseline_side = self.select_side(baseline, cells, 1)
        is_slowed = self.cell_of_row.isin(cells[rng.choice(len(cells), trial.injected_count, False)])

        def get_verdict(further_factors: float | np.ndarray) -> str:
            factors = np.where(is_slowed, trial.factor, 1) * further_factors
            return pg.check(baseline_side, self.select_side(candidate, cells, factors), policy={}).verdict

        if get_verdict(1) != "failed":
            return []
        run, node = self.gf.data["run"].to_numpy(), self.gf.data["node"].to_numpy()
        factors = []
        for ids in (run, node, np.arange(len(run))):
            is_selected = (rng.random(ids.max() + 1) < rng.choice([0.05, 0.3, 0.7]))[ids]
            factors.append(np.exp(is_selected * rng.uniform(0, rng.choice([0.1, 1, 7]), len(ids))))
        for is_selected in (~is_slowed, ~is_slowed & np.isin(node, node[is_slowed])):
            factors.append(np.where(is_selected, trial.factor ** rng.random(), 1))
        return [get_verdict(factor) for factor in factors]

    def run_night(self, night: int) -> tuple[np.ndarray, np.ndarray]:
        """Test the repeat `night` against the others. Return each rule's alarms by run and recall by cell.

        The rules are perfgrove's `regressed`, its `regressed` or `suspect`, Conbench's, and two fixed
        thresholds. None looks at the other cells of the new run, so one check with all cells slowed
        gives the recall.
        """
        cells, times = self.times.index, self.times.to_numpy()
        others = np.delete(np.arange(times.shape[1]), night)
        history, flags, overall_tables = self.select_side(others, cells, 1), [], []
        for factor in (1, 1.1):
            result = pg.check(
                history, self.select_side(np.array([night]), cells, factor), history=True, policy={}
            )
            gate_flags = [
                self.find_cells(result, "regressed"),
                self.find_cells(result, "regressed", "suspect"),
            ]
            flags.append(
                np.array([*gate_flags, *flag_nightly_slowdowns(times[:, others], factor * times[:, night])])
            )
            overall_tables.append(result.overall)
        group = cells.get_level_values(0).to_numpy()
        alarms = np.array([np.bincount(group, rule) > 0 for rule in flags[0]])
        overall = overall_tables[0]
        alarms[:2, self.find_groups(overall[overall["verdict"] == "regressed"])] = True
        alarms[1, self.find_groups(overall[overall["verdict"] == "suspect"])] = True
        return alarms, flags[1]


def flag_slowdowns_by_peer_rules(baseline: np.ndarray, candidate: np.ndarray) -> list[np.ndarray]:
    """Flag slowdowns as benchstat does (Mann-Whitney, p < 0.05) and as asv does (over 1.1, no overlap)."""
    ratio = np.median(candidate, axis=1) / np.median(baseline, axis=1)
    differs = mannwhitneyu(candidate, baseline, axis=1, method="exact").pvalue < 0.05
    return [differs & (ratio > 1), (ratio > 1.1) & (candidate.min(axis=1) > baseline.max(axis=1))]


def flag_nightly_slowdowns(history: np.ndarray, latest: np.ndarray) -> list[np.ndarray]:
    """Flag a z-score over 5, as Conbench does, and a value over 10% or 7.5% above the history's median."""
    z_scores = (latest - history.mean(axis=1)) / history.std(axis=1, ddof=1)
    ratios = latest / np.median(history, axis=1)
    return [z_scores > CONBENCH_Z_SCORE, ratios > 1.1, ratios > 1.075]


def draw_splits(repeat_count: int, run_count: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` rows of the baseline's and then the candidate's repeats, or all rows if fewer exist."""
    if count < math.comb(repeat_count, run_count) * math.comb(repeat_count - run_count, run_count):
        return np.array([rng.permutation(repeat_count)[: 2 * run_count] for _ in range(count)])
    sides = list(itertools.combinations(range(repeat_count), run_count))
    return np.array(
        [[*first, *second] for first in sides for second in sides if set(first).isdisjoint(second)]
    )


def print_error_rates(repeats: Repeats, trials: list[Trial], splits: int, seed: int) -> None:
    headings = ("splits", "failed", "undecided", "perfgrove", "benchstat", "asv")
    print(f"  {'% of splits; % of slowed cells found':40}", *(f"{heading:>10}" for heading in headings))
    for trial in trials:
        rng = np.random.default_rng(seed)
        count = splits if trial.factor == 1 else max(splits // (2 if trial.injected_count == 1 else 5), 1)
        rows = draw_splits(repeats.times.shape[1], trial.run_count, count, rng)
        shares = np.mean([repeats.run_trial(trial, columns, rng) for columns in rows], axis=0)
        print(f"  {trial.name:40} {len(rows):10}", *(f"{100 * share:10.1f}" for share in shares), flush=True)


def print_monotonicity_violations(repeats: Repeats, splits: int, seed: int) -> None:
    print("\nsame-build: failed checks that pass after a further slowdown")
    print(f"  {'':40}", *(f"{heading:>10}" for heading in ("failed", *FURTHER_SLOWDOWNS)))
    for trial in SLOWDOWN_TRIALS:
        rng = np.random.default_rng(seed)
        rows = draw_splits(repeats.times.shape[1], trial.run_count, max(splits // 5, 1), rng)
        results = [repeats.slow_failed_candidate(trial, columns, rng) for columns in rows]
        verdicts = np.array([result for result in results if result], str).reshape(-1, len(FURTHER_SLOWDOWNS))
        counts = [len(verdicts), *(verdicts == "passed").sum(axis=0)]
        print(f"  {trial.name:40}", *(f"{count:10}" for count in counts), flush=True)


def print_nightly_rates(repeats: Repeats) -> None:
    alarms, detections = (
        np.hstack(parts) for parts in zip(*map(repeats.run_night, range(repeats.times.shape[1])), strict=True)
    )
    headings = ("runs", "perfgrove", "+ suspect", "Conbench", "over 10%", "over 7.5%")
    print(f"  {'one run against the others':40}", *(f"{heading:>10}" for heading in headings))
    print(
        f"  {'unchanged runs with an alarm':40} {alarms.shape[1]:10}",
        *(f"{n:10}" for n in alarms.sum(axis=1)),
    )
    print(
        f"  {'% of 10% slowdowns found':51}",
        *(f"{100 * share:10.1f}" for share in detections.mean(axis=1)),
        flush=True,
    )


def print_real_change(name: str, baseline: object, candidate: object, *kernels: str) -> None:
    result = pg.check(baseline, candidate, policy={})
    table = result.table
    total = table["candidate"].sum() / table["baseline"].sum()
    print(f"\n{name}: {result.title}, exit {result.exit_code}")
    print(f"  ratios {table['ratio'].min():.2f} to {table['ratio'].max():.2f}, of the total {total:.2f}")
    for row in table[table["path"].str.endswith(kernels)].itertuples():
        print(f"  {getattr(row, 'variant', ''):12} {row.path:32} {row.ratio:6.2f}  {row.verdict}")


def print_histories(same: pg.GraphFrame, changed: pg.GraphFrame) -> None:
    print(f"\nhistory of same-build: {len(pg.history(same).table)} steps")
    steps = pg.history(pg.concat([same, changed]), order="run").table
    print(f"followed by changed-build, from run {len(same.runs)} on: {len(steps)} steps")
    for row in steps[steps["path"].str.endswith("_DAXPY")].itertuples():
        print(f"  {row.variant:12} {row.path:32} {row.ratio:6.2f}  after {row.n_before} repeats")


def print_timings(same: pg.GraphFrame) -> None:
    """Time `pg.check`. The larger suites are synthetic: renamed copies of the measured variants."""
    print("\nseconds for one check of 5 against 5 runs, beyond reading")
    for copies in (1, 2, 20):
        runs = [same.runs.assign(variant=same.runs["variant"] + f"_{copy}") for copy in range(copies)]
        repeats = Repeats(pg.concat(dataclasses.replace(same, runs=copied_runs) for copied_runs in runs))
        sides = [repeats.select_side(np.arange(first, first + 5), pd.Index([]), 1) for first in (0, 5)]
        seconds = measure_min_seconds(lambda sides=sides: pg.check(*sides, policy={}), 7)
        print(f"  {len(repeats.times):6,} cells  {seconds:.3f}")


def print_append_timings(same: pg.GraphFrame) -> None:
    """Time appending one run as a history grows. The nights are synthetic: one run with new commits."""
    run, seconds = filter_runs(same, np.arange(len(same.runs)) == 0), []
    with tempfile.TemporaryDirectory() as directory:
        for night in range(1000):
            start = time.process_time()
            pg.append(run, directory, metadata={"commit": f"{night:07x}"})
            seconds.append(time.process_time() - start)
    early, late = np.median(seconds[5:15]), np.median(seconds[-10:])
    print(f"\nCPU seconds to append a run: {early:.3f} at 10 nights, {late:.3f} at 1,000")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--splits", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--public", type=Path, default=ROOT.parent / "shared" / "data" / "public")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="sets of repeats, timings, monotonicity or changes"
    )
    arguments = parser.parse_args()
    thicket, campaign = (
        arguments.public / "thicket",
        arguments.public / "campaigns" / "rajaperf-four-machines",
    )
    repeat_sets = {
        "same-build": (SAME_BUILD, [*NOISY_TRIALS, *EXTRA_TRIALS]),
        "changed-build": (CHANGED_BUILD, NOISY_TRIALS),
        **{name: (thicket / name, QUIET_TRIALS) for name in ("quartz-gcc-O3", "lassen-repeats")},
        **{name: (campaign / name, QUIET_TRIALS) for name in MACHINES},
    }
    names = arguments.only or ["timings", *repeat_sets, "monotonicity", "changes"]
    if "timings" in names:
        print_timings(pg.read(SAME_BUILD))
        print_append_timings(pg.read(SAME_BUILD))
    for name, (path, trials) in repeat_sets.items():
        if name in names and not path.is_dir():
            print(f"\nskipped {name}: {path} is not there")
        elif name in names:
            repeats = Repeats(pg.read(path))
            print(f"\n{name}: {len(repeats.times)} cells, {repeats.times.shape[1]} repeats")
            if arguments.splits:
                print_error_rates(repeats, trials, arguments.splits, arguments.seed)
            print_nightly_rates(repeats)
    if "monotonicity" in names:
        print_monotonicity_violations(Repeats(pg.read(SAME_BUILD)), arguments.splits, arguments.seed)
    if "changes" in names:
        first_ten, changed = sorted(SAME_BUILD.iterdir())[:10], pg.read(CHANGED_BUILD)
        print_real_change("same-build 01 to 10 against changed-build", first_ten, changed, "_DAXPY", "_EOS")
        print_histories(pg.read(SAME_BUILD), changed)
        for name in ("quartz-clang-O3", "quartz-gcc-O0") if thicket.is_dir() else ():
            print_real_change(
                f"quartz-gcc-O3 against {name}", thicket / "quartz-gcc-O3", thicket / name, "_MASS3DEA"
            )


if __name__ == "__main__":
    main()

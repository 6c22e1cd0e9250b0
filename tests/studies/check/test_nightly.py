"""New runs against a history. The runs are synthetic, unless a test reads the public data."""

import numpy as np
import pytest

import perfgrove as pg
from gate_support import SUITE, TREE, get_paths_with_verdict, get_row, make_runs, make_suite, scale_times
from perfgrove.model.metrics import Metric
from support import CASES, get_public_path


def make_night(night, times=TREE, make_side=make_runs, **options):
    return make_side(times, night, **{"count": 1, "commit": f"c0ffee{night:02d}", **options})


def make_history(io_factors, **options):
    return pg.concat(
        make_night(night, TREE | {"main/io": 2 * factor}, **options)
        for night, factor in enumerate(io_factors)
    )


def check_next_night(io_factors, factor, **options):
    return pg.check(
        make_history(io_factors), make_night(len(io_factors), TREE | {"main/io": 2 * factor}), **options
    )


def test_one_slow_night_fails(cli):
    directory = CASES / "gate" / "nightly"
    result = cli("check", directory / "hist", directory / "new" / "10.cali")
    assert result.code == 1
    assert "main at 1.30×" in result.out and "1 new run against a history of 9" in result.out


@pytest.mark.parametrize(("factor", "verdict"), [(1, "unchanged"), (1.15, "regressed"), (0.8, "improved")])
def test_single_run_is_judged(factor, verdict):
    result = check_next_night([1] * 12, factor)
    assert get_row(result, "main/io")["verdict"] == verdict
    assert get_row(result, "main/io")["ratio"] == pytest.approx(factor, rel=0.03)
    assert result.verdict == ("failed" if factor > 1 else "passed")


def test_level_is_that_since_the_last_change_point():
    result = check_next_night([2] * 20 + [1] * 6, 1.3)
    assert get_paths_with_verdict(result, "regressed") == {"main/io"}
    assert get_row(result, "main/io")["baseline"] == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("slow_night_count", range(1, 8))
def test_lasting_regression_keeps_failing_until_it_is_fixed(slow_night_count):
    history = [1] * 8 + [1.2] * slow_night_count
    assert get_paths_with_verdict(check_next_night(history, 1.2), "regressed") == {"main/io"}
    assert check_next_night(history, 1).verdict == "passed"


def test_regression_that_returns_soon_after_its_fix_fails():
    assert check_next_night([1] * 4 + [1.3] * 6 + [1] * 3, 1.3).verdict == "failed"


def test_one_threefold_run_among_several_is_undecided():
    candidate = make_night(9, count=3)
    candidate = scale_times(candidate, candidate.data["run"] == 0, 10)
    assert pg.check(make_history([1] * 9), candidate).verdict == "undecided"


def test_history_as_candidate_raises_error(tmp_path):
    for night in range(2):
        pg.append(make_night(night), tmp_path)
    with pytest.raises(pg.PerfgroveError, match="Pass the history first"):
        pg.check(make_night(2), tmp_path)


def test_past_spike_does_not_mask_a_regression():
    assert check_next_night([1] * 4 + [5] + [1] * 5, 1.2).verdict == "failed"


def test_slow_drift_is_caught_against_the_start_of_the_window():
    factors = 1.005 ** np.arange(31)
    result = check_next_night(factors[:-1], factors[-1])
    assert (result.verdict, get_paths_with_verdict(result, "regressed")) == ("failed", {"main/io"})
    assert get_row(result, "main/io")["evidence"] == "against the start of the window"
    assert get_row(result, "main/io")["ratio"] == pytest.approx(1.005**28, rel=0.03)
    assert check_next_night(factors[:-1], factors[-1], window=8).verdict == "passed"


@pytest.mark.parametrize("slow_night_count", [0, 1, 2, 6])
def test_accepted_slowdown_sets_a_new_level(slow_night_count):
    history = [1] * 8 + [1.5] * slow_night_count
    policy = {"accept": [{"commit": "c0ffee08", "path": "io", "reason": "More output"}]}
    result = check_next_night(history, 1.5, policy=policy)
    assert result.verdict == "passed"
    assert (get_row(result, "main/io")["verdict"] == "accepted") == (slow_night_count == 0)
    if slow_night_count:
        assert check_next_night(history, 1.8, policy=policy).verdict == "failed"


@pytest.mark.parametrize(
    "entry", [{"commit": "c0ffee08", "path": "solve"}, {"commit": "abcdef12", "path": "io"}]
)
def test_acceptance_needs_both_commit_and_path(entry):
    result = check_next_night([1] * 8 + [1.5] * 2, 1.5, policy={"accept": [entry]})
    assert result.verdict == "failed"
    assert ("unmatched-accepted-commits" in [note.code for note in result.notes]) == (entry["path"] == "io")


@pytest.mark.parametrize(
    "entry", [{"commit": "abc"}, {"commit": 123, "path": "a"}, {"commit": "a", "path": [1]}, "abc"]
)
def test_invalid_acceptance_raises_error(entry):
    with pytest.raises(pg.PerfgroveError, match="an entry of accept must have commit"):
        pg.check("unread", "unread", policy={"accept": [entry]})


@pytest.mark.parametrize(
    ("make_side", "times", "path"), [(make_runs, TREE, "main/io"), (make_suite, SUITE, "k07")]
)
def test_removed_cell_is_missing_until_accepted(make_side, times, path):
    remaining = {name: seconds for name, seconds in times.items() if name != path}
    nights = [make_night(night, times if night < 8 else remaining, make_side) for night in range(11)]
    sides = pg.concat(nights[:-1]), nights[-1]
    assert get_paths_with_verdict(pg.check(*sides), "missing") == {path}
    assert pg.check(*sides, policy={"accept": [{"commit": "c0ffee08", "path": path}]}).verdict == "passed"


def test_recently_added_kernel_does_not_block_the_verdict():
    nights = [
        make_night(night, SUITE | ({"extra": 5} if night > 6 else {}), make_suite) for night in range(10)
    ]
    assert pg.check(pg.concat(nights[:-1]), nights[-1]).verdict == "passed"


def test_short_history_is_undecided():
    result = check_next_night([1] * 4, 1)
    assert (result.verdict, result.reason) == ("undecided", "the history has only 4 runs. A verdict needs 5")


def test_compiler_upgrade_does_not_split_the_history():
    history = pg.concat(make_night(night, compiler=f"gcc-{12 + night // 4}") for night in range(10))
    result = pg.check(history, make_night(10, TREE | {"main/io": 3}, compiler="gcc-15"))
    assert (result.verdict, set(result.table["n_baseline"])) == ("failed", {10})
    assert "Changed with it: commit c0ffee09 → c0ffee10, compiler gcc-14 → gcc-15." in result.findings


def test_only_configurations_of_the_latest_commit_are_required():
    def make_cases(night, cases):
        return pg.concat(
            make_runs(TREE, 100 * night + ord(case), 1, commit=f"c0ffee{night:02d}", case=case)
            for case in cases
        )

    history = pg.concat(make_cases(night, "abc" if night < 6 else "ab") for night in range(8))
    assert pg.check(history, make_cases(8, "ab")).verdict == "passed"
    missing = pg.check(history, make_cases(8, "a")).table.query("verdict == 'missing'")
    assert missing["case"].tolist() == ["b"]


def test_candidate_that_was_appended_first_is_not_its_own_baseline(tmp_path):
    for night in range(7):
        tonight = make_runs(TREE | {"main/io": 3 if night == 6 else 2}, night, 1)
        pg.append(tonight, tmp_path, metadata={"commit": f"c0ffee{night:02d}"})
        if night == 0:
            assert pg.check(tmp_path, tonight).title.startswith(
                "UNDECIDED: the history has only the candidate's"
            )
    result = pg.check(tmp_path, tonight)
    assert (result.verdict, set(result.table["n_baseline"])) == ("failed", {6})
    assert pg.check(tmp_path, tonight, policy={"accept": [{"commit": "c0ffee06", "path": "io"}]})


@pytest.mark.parametrize(("factor", "verdict"), [(1, "passed"), (1.06, "failed")])
def test_instruction_counts_need_no_noise_estimate(factor, verdict):
    options = {"noise": 0, "metric": "instructions", "definitions": [Metric("instructions", "count")]}
    candidate = make_night(3, TREE | {"main/io": 2 * factor}, **options)
    assert pg.check(make_history([1] * 3, **options), candidate).verdict == verdict


def test_falling_rate_regresses():
    options = {"metric": "rate", "definitions": [Metric("rate", "B/s", merge="none")]}
    result = pg.check(
        make_history([1] * 8, **options), make_night(8, TREE | {"main/io": 1.5}, **options), metric="rate"
    )
    assert get_paths_with_verdict(result, "regressed") == {"main/io"}
    assert get_row(result, "main/io")["baseline"] == pytest.approx(2, rel=0.02)


def test_real_repeats_raise_no_alarm_and_show_a_slowdown_of_ten_percent():
    gf = pg.read(get_public_path("thicket/quartz-gcc-O3"))
    sources, found_shares = gf.runs["source"].tolist(), []
    for source in sources:
        history, candidate = (
            gf.where(source=[other for other in sources if other != source]),
            gf.where(source=source),
        )
        assert pg.check(history, candidate).verdict == "passed"
        found_shares.append(
            (pg.check(history, scale_times(candidate, True, 1.1)).table["verdict"] == "regressed").mean()
        )
    assert np.mean(found_shares) >= 0.9

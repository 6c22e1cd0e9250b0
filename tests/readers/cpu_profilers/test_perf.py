"""`perf script`. Expected values are those of `perf report` for the same recording, or in the input."""

import pytest

import perfgrove as pg
from support import ROOT, SAMPLES, get_first_column, get_public_path

RECORDINGS = SAMPLES / "profilers" / "perf"


def read_report(name):
    lines = (ROOT / "tests" / "data" / "tool-reports" / name).read_text().splitlines()
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def read_synthetic(tmp_path, text):
    (tmp_path / "out").write_bytes(text.encode())
    return pg.read(tmp_path / "out")


def test_events_and_threads_agree_with_perf_report():
    gf = pg.read(RECORDINGS / "processes.txt")
    flat = gf.flat()
    rows = flat.threads.assign(name=flat.paths[flat.threads["node"]]).set_index(["thread", "name"])
    expected = {"time": {}, "samples": {}, "page-faults": {}}
    for cells in read_report("perf-processes.txt"):
        if len(cells) == 1:
            is_clock = "cpu-clock" in cells[0]
            continue
        key = (int(cells[2].partition(":")[0]), cells[3][4:])
        if is_clock:
            expected["time"][key], expected["samples"][key] = int(cells[0]) / 1e9, int(cells[1])
        else:
            expected["page-faults"][key] = int(cells[0])
    for metric, values in expected.items():
        assert rows.loc[rows[metric] > 0, metric].to_dict() == pytest.approx(values)
    assert gf.runs.loc[0, ["ranks", "hostname"]].tolist() == [1, "node1"]
    assert "a.data" not in gf.runs.loc[0, "cmdline"] and "./relax 2000000" in gf.runs.loc[0, "cmdline"]
    assert "3 threads of 2 processes" in gf.notes[0]


def test_samples_without_stacks_agree_with_perf_report():
    expected = {f"relax/{name[4:]}": int(period) / 1e9 for period, name in read_report("perf-no-stacks.txt")}
    assert get_first_column(pg.read(RECORDINGS / "no-stacks.txt"), "time") == pytest.approx(
        {"relax": 0, **expected}
    )


def test_inlined_frames_agree_with_children_column_and_have_locations():
    flat = pg.read(RECORDINGS / "inlined.txt").flat()
    inclusive = get_first_column(flat)
    for share, _, name in read_report("perf-inlined.txt"):
        assert 100 * inclusive[name.split()[1]] / inclusive["relax"] == pytest.approx(float(share[:-1]))
    assert flat.nodes.loc[flat.node("average"), ["file", "line"]].tolist() == ["relax.c", 12]


def test_tracepoints_count_occurrences():
    path = RECORDINGS / "tracepoints.txt"
    gf = pg.read(path)
    for event in ("sched:sched_switch", "sched:sched_process_fork"):
        assert gf.data[event].sum() == path.read_text().count(f" {event}: ")
    assert "time" not in gf.data


@pytest.mark.parametrize("name", ["forks.txt", "simple-with-header.txt", "system-wide.txt"])
def test_public_recordings_have_root_per_command(name):
    path = get_public_path(f"perf-script/{name}")
    commands = [line.split()[0] for line in path.read_text().splitlines() if "1001001 cpu-clock:" in line]
    roots = {key: value for key, value in get_first_column(pg.read(path)).items() if "/" not in key}
    assert roots == pytest.approx({command: commands.count(command) * 1.001001e-3 for command in commands})


@pytest.mark.parametrize("indent", ["\t", "        ", ""])
def test_frames_are_detected_with_any_indent(tmp_path, indent):
    frames = f"{indent}40120a add (/bin/app)\n{indent}401300 main (/bin/app)\n"
    gf = read_synthetic(tmp_path, f"app 7 cycles:\n{frames}\n")
    assert get_first_column(gf, "cycles") == {"app": 0, "app/main": 0, "app/main/add": 1}


def test_files_of_ranks_are_one_run(tmp_path):
    for rank in (0, 1):
        sample = f"app {70 + rank} 1.000000: {rank + 1}000000 cpu-clock: 401300 main (/bin/app)\n"
        (tmp_path / f"rank{rank}.txt").write_text(sample)
    gf = pg.read(tmp_path)
    assert gf.runs["ranks"].tolist() == [2]
    assert [get_first_column(gf, "time", rank=rank)["app/main"] for rank in (0, 1)] == [0.001, 0.002]


def test_names_with_spaces_and_parentheses_and_crlf(tmp_path):
    gf = read_synthetic(
        tmp_path,
        "my app 7/7 [001] 1.000000: 5 cycles:P: \r\n"
        "\t 10 std::function<void (int)>::operator()(int) const+0x1 (/tmp/my app (deleted))\r\n"
        "\t 20 [unknown] (/lib/libm.so.6)\r\n\r\n"
        "Worker 2 7/8 [001] 1.000001: 6 cycles:P: \r\n\t 30 add (/bin/app)\r\n\r\n"
        "my app 7/7 [001] 1.000002: 9 cycles:P: \r\n\r\n",
    )
    assert get_first_column(gf, "cycles") == {
        "my app": 9,
        "my app/[libm.so.6]": 0,
        "my app/[libm.so.6]/std::function<void (int)>::operator()(int) const": 5,
        "my app/add": 6,
    }
    assert gf.get_default_metrics(inclusive=False) == ["cycles"]


def test_events_that_differ_only_in_modifiers_stay_separate(tmp_path):
    gf = read_synthetic(
        tmp_path, "a 1 1.000000: 5 cycles:u: 10 f (/a)\na 1 1.000001: 7 cycles:k: 10 f (/a)\n"
    )
    assert gf.data[["cycles:u", "cycles:k"]].sum().tolist() == [5, 7]


def test_clock_without_period_is_not_time(tmp_path):
    gf = read_synthetic(tmp_path, "a 1 1.000000: cpu-clock: 10 f (/a)\n")
    assert "time" not in gf.data and gf.notes[0].code == "samples-without-period"


@pytest.mark.parametrize("end", ["", "\t 10 g (/a)\n"])
def test_truncated_last_stack_is_dropped_with_note(tmp_path, end):
    sample = "a 1 1.000000: 5 cycles: \n"
    gf = read_synthetic(tmp_path, f"{sample}\t 10 f (/a)\n\n{sample}{end}")
    assert get_first_column(gf, "cycles") == {"a": 0, "a/f": 5}
    assert gf.notes[0].code == "incomplete-sample"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\t 10 f (/a)\n\n\t 10 g (/a)\n\n", "line 4: expected the first line of a sample"),
        ("\tSegmentation fault\n\n", "line 2: expected a sample or a stack frame"),
        ("\t 10 f (/", "line 2: the file may be truncated"),
        ("\t 10 f (/a)\n" * 30_000 + "\n", "nested 30,001 deep"),
        ("".join(f"\na 1 1.000000: 5 e{index}: \n" for index in range(300)), "301 event types"),
    ],
    ids=["lost-header", "foreign-line", "truncated", "depth", "events"],
)
def test_invalid_input_is_rejected(tmp_path, text, message):
    with pytest.raises(pg.ReadError, match=message):
        read_synthetic(tmp_path, f"a 1 1.000000: 5 cycles: \n{text}")


def test_perf_data_gets_export_command_and_is_passed_over_beside_its_text(tmp_path):
    (tmp_path / "my run.data").write_bytes(b"PERFILE2" + bytes(96))
    with pytest.raises(pg.ReadError, match="perf script -i '.*my run.data' --header"):
        pg.read(tmp_path)
    (tmp_path / "run.txt").write_bytes((RECORDINGS / "no-stacks.txt").read_bytes())
    assert len(pg.read(tmp_path).runs) == 1

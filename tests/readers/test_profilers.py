"""Tests of the readers for third-party profilers."""

import cProfile
import gzip
import json
import marshal
import pstats
import random
import re
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfgrove as pg
from perfgrove.model.callgraph import unfold_call_graph
from perfgrove.model.calltree import PathInterner
from support import CASES, get_first_column, get_public_path, run_process

pytestmark = pytest.mark.filterwarnings("ignore")

# All of these are synthetic.
DOT = r"""digraph {
	node [fontname=Arial];
	1 [color="#ff0000", label="main\n100.00%\n(10.00%)"];
	1 -> 2 [label="60.00%\n1×"];
	1 -> 3 [label="30.00%\n1×"];
	2 [label="solve\n60.00%\n(20.00%)\n1×"];
	2 -> 3 [label="40.00%\n9×"];
	3 [label="dot(\"x\")\n70.00%\n(70.00%)\n10×"];
	3 -> 3 [label="5×"];
}
"""
FOLDED = "main;solve;dot 5\nmain;solve 2\nmain;read input 1\nmain;solve;dot 1\n"
TAU_FLAT = {"main": (1, 1e6, 7e6), "solve [{a.c} {3,1}-{9,1}]": (2, 2e6, 5e6), "dot": (5, 4e6, 4e6)}
TAU_DEPTH_2 = {
    "main => solve [{a.c} {3,1}-{9,1}]": (2, 2e6, 5e6),
    "main => dot": (1, 1e6, 1e6),
    "solve [{a.c} {3,1}-{9,1}] => dot": (4, 3e6, 3e6),
}
EXPERIMENT = """<?xml version="1.0"?>
<HPCToolkitExperiment version="2.2"><Header n="heat"/><SecCallPathProfile><SecHeader>
<MetricTable><Metric i="0" n="REALTIME (sec).[0,0] (I)"/><Metric i="1" n="REALTIME (sec).[1,0] (I)"/>
<Metric i="2" n="REALTIME (sec):Mean (I)"/></MetricTable>
<FileTable><File i="1" n="src/a.c"/></FileTable>
<ProcedureTable><Procedure i="2" n="main"/><Procedure i="3" n="solve"/></ProcedureTable></SecHeader>
<SecCallPathProfileData><PF i="2" n="2" f="1" l="1"><M n="0" v="3"/><M n="1" v="5"/><M n="2" v="4"/>
<L i="3" l="7"><M n="1" v="2"/><C i="4" l="8"><PF i="5" n="3" f="1" l="20"><M n="1" v="2"/></PF></C></L>
</PF></SecCallPathProfileData></SecCallPathProfile></HPCToolkitExperiment>
"""


def format_tau_profile(timers, metric="TIME"):
    lines = [
        f'"{name}" {calls} 0 {exclusive:G} {inclusive:G} 0 GROUP="X" '
        for name, (calls, exclusive, inclusive) in timers.items()
    ]
    header = "# Name Calls Subrs Excl Incl ProfileCalls # "
    return "\n".join([f"{len(lines)} templated_functions_MULTI_{metric}", header, *lines, "0 aggregates", ""])


def build_timemory_region(name, value, threads=(0,), children=()):
    entry = {"entry": {"laps": 1, "repr_data": value}}
    return {"node": {"hash": 1, "prefix": name, "tid": threads, "inclusive": entry}, "children": children}


def format_timemory_profile(component, unit, roots):
    return json.dumps({"timemory": {component: {"type": "x", "unit_repr": unit, "graph": roots}}})


def build_pyinstrument_frame(name, time, *children):
    return {
        "function": name,
        "file_path_short": "app.py",
        "line_no": 1,
        "time": time,
        "is_application_code": True,
        "children": children,
    }


PYINSTRUMENT = {
    "sample_count": 9,
    "root_frame": build_pyinstrument_frame(
        "<module>", 3, build_pyinstrument_frame("[self]", 1), build_pyinstrument_frame("solve", 2)
    ),
}
TIMEMORY = format_timemory_profile(
    "wall_clock",
    "msec",
    [
        build_timemory_region(
            "main",
            4000,
            [0],
            [
                build_timemory_region("f@a.c:1", 1000),
                build_timemory_region("f@a.c:9", 2000),
                build_timemory_region("worker", 9000, [1, 2]),
            ],
        )
    ],
)
MAIN, LEAF = ("a.py", 1, "main"), ("a.py", 5, "leaf")
PSTATS = marshal.dumps({MAIN: (1, 1, 1.0, 3.0, {}), LEAF: (2, 2, 2.0, 2.0, {MAIN: (2, 2, 2.0, 2.0)})})

SYNTHETIC = {
    "dot": (DOT, {"main": 1, "main/solve": 0.6, 'main/solve/dot("x")': 0.4, 'main/dot("x")': 0.3}),
    "folded": (FOLDED, {"main": 9, "main/solve": 8, "main/solve/dot": 6, "main/read input": 1}),
    "tau flat": (format_tau_profile(TAU_FLAT), {"main": 7, "solve": 5, "dot": 4}),
    "tau depth 2": (
        format_tau_profile(TAU_FLAT | TAU_DEPTH_2),
        {"main": 7, "main/solve": 5, "main/solve/dot": 3, "main/dot": 1},
    ),
    "hpctoolkit": (EXPERIMENT, {"main": 4, "main/Loop@a.c:7": 1, "main/Loop@a.c:7/solve": 1}),
    "timemory": (TIMEMORY, {"main": 13, "main/f": 3, "main/worker": 9}),
    "pyinstrument": (json.dumps(PYINSTRUMENT), {"<module> (app.py)": 3, "<module> (app.py)/solve": 2}),
    "literal": ((CASES / "duplicate-siblings" / "tree.json").read_text(), {"main": 8, "main/step": 7}),
    "cprofile": (PSTATS, {"main": 3, "main/leaf": 2}),
}
PUBLIC = [
    "hatchet/cprofile/cprofile-cycle.pstats",
    "hatchet/gprof2dot-cpi/callgrind.dot.64042.0.1",
    "hatchet/hpctoolkit-cpi-database/experiment.xml",
    "hatchet/hpctoolkit-cpi-database/1.cpi-000001-000-a8c00270-160444-0.metric-db",
    "hatchet/json/hatchet-graph-literal.json",
    "hatchet/tau-cpi-mpi/profile.2.0.0",
    "hatchet/timemory/wall.tree.json",
    "hpctoolkit-v4/ping-pong/meta.db",
    "hpctoolkit-v4/ping-pong/profile.db",
    "cubex/call_tree_test.cubex",
]


def encode_content(content):
    return content if isinstance(content, bytes) else content.encode()


def get_inclusive_values(gf):
    return get_first_column(gf, None)


@pytest.mark.parametrize("name", SYNTHETIC)
def test_formats_are_detected_by_content_without_output(name, tmp_path, capfd):
    content, expected = SYNTHETIC[name]
    encodings = [encode_content(content), gzip.compress(encode_content(content))]
    if isinstance(content, str):
        encodings.append(("\ufeff" + content.replace("\n", "\r\n")).encode())
    for encoded in encodings:
        (tmp_path / "nameless").write_bytes(encoded)
        assert get_inclusive_values(pg.read(tmp_path)) == pytest.approx(expected)
    assert tuple(capfd.readouterr()) == ("", "")


def assert_corruption_is_handled(path, source, trial_count):
    """Assert that truncation raises ReadError or changes no value, and that corruption never crashes."""
    content, rng = path.read_bytes(), random.Random(0)
    intact = pg.read(source)
    metric = intact.get_default_metrics(inclusive=False)[0]
    for size in rng.sample(range(1, len(content)), trial_count):
        path.write_bytes(content[:size])
        try:
            truncated = pg.read(source)
        except pg.ReadError as error:
            assert str(path.parent) in str(error)
        else:
            assert content[size - 1] == ord("\n") or get_first_column(truncated, metric) == get_first_column(
                intact, metric
            )
    for _ in range(trial_count):
        corrupted = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            corrupted[rng.randrange(len(content))] = rng.choice([*b'0-9e"[{,\n', 0, 255, rng.randrange(256)])
        path.write_bytes(corrupted)
        try:
            assert len(pg.read(source).data)
        except pg.ReadError as error:
            assert str(path.parent) in str(error)


@pytest.mark.parametrize("name", SYNTHETIC)
def test_corrupt_synthetic_files_raise_only_read_error(name, tmp_path):
    path = tmp_path / "damaged"
    path.write_bytes(encode_content(SYNTHETIC[name][0]))
    assert_corruption_is_handled(path, path, 25)


@pytest.mark.parametrize("name", PUBLIC)
def test_corrupt_public_files_raise_only_read_error(name, tmp_path):
    if "cubex" in name:
        pytest.importorskip("pycubexr")
    shutil.copytree(get_public_path(name).parent, tmp_path / "run", copy_function=shutil.copyfile)
    path = tmp_path / "run" / get_public_path(name).name
    assert_corruption_is_handled(path, path if "cubex" in name else path.parent, 12)


def test_same_named_siblings_merge():
    tree, one = (pg.read(CASES / "duplicate-siblings" / name) for name in ("tree.json", "one.json"))
    assert get_first_column(tree, "time") == get_first_column(one, "time") == {"main": 1, "main/step": 7}


def test_entry_function_in_cycle_becomes_root(tmp_path):
    lines = [
        r'1 [label="pruned\n2.00%\n(1.00%)"];',
        r'2 [label="exec\n98.00%\n(1.00%)"];',
        r'3 [label="work\n97.00%\n(94.00%)"];',
        r'4 [label="load\n4.00%\n(4.00%)"];',
        *(
            f'{call} [label="{share}%"];'
            for call, share in {"1 -> 4": 1, "2 -> 3": 97, "3 -> 4": 3, "4 -> 2": 1}.items()
        ),
    ]
    (tmp_path / "a.dot").write_text("\n".join(["digraph {", *lines, "}"]))
    shares = get_first_column(pg.read(tmp_path / "a.dot"), "time share (inc)")
    assert (shares["exec"], shares["pruned"]) == pytest.approx((0.98, 0.02))


def test_cprofile_names_omit_addresses(tmp_path):
    with cProfile.Profile() as profile:
        tuple.__new__(tuple)
    profile.dump_stats(tmp_path / "a.prof")
    assert any(" at 0x" in name for _, _, name in pstats.Stats(str(tmp_path / "a.prof")).stats)
    assert "<built-in method __new__ of type object>" in set(pg.read(tmp_path / "a.prof").nodes["name"])


def test_cprofile_conserves_each_functions_time_and_calls(tmp_path):
    with cProfile.Profile() as profile:
        re.compile(r"(a|b(c|d+(?:e|f)*))+ unique to this test")
    profile.dump_stats(tmp_path / "a.prof")
    stats = pstats.Stats(str(tmp_path / "a.prof")).stats
    flat = pg.read(tmp_path / "a.prof").flat()
    assert flat.data["time"].sum() == pytest.approx(sum(row[2] for row in stats.values()))
    (parse,) = [row for key, row in stats.items() if key[2] == "_parse"]
    assert get_first_column(flat, "time")["_parse"] == pytest.approx(parse[2])
    assert get_first_column(flat, "calls")["_parse"] == pytest.approx(parse[1])


@pytest.mark.parametrize(
    "content",
    [
        marshal.dumps({MAIN: compile("1", "", "eval")}),
        PSTATS[:20] + b"(\xff\xff\xff\x7f",
        PSTATS[:3] + b"z\1a" + b")\1" * 10**5,
    ],
    ids=["code", "huge", "deep"],
)
def test_cprofile_rejects_unsupported_marshal_values(content, tmp_path):
    (tmp_path / "a.prof").write_bytes(content)
    with pytest.raises(pg.ReadError, match=r"a\.prof: this cProfile file is damaged"):
        pg.read(tmp_path / "a.prof")


@pytest.mark.parametrize("string_type", [b"s", b"t"])
def test_python_2_cprofile_file_raises_read_error(string_type, tmp_path):
    content = marshal.dumps({MAIN: (1, 1, 1.0, 1.0, {})}, 2)
    (tmp_path / "a.prof").write_bytes(content.replace(b"u\4\0\0\0", string_type + b"\4\0\0\0"))
    with pytest.raises(pg.ReadError, match=r"a\.prof: cProfile files of Python 2 are not supported"):
        pg.read(tmp_path / "a.prof")


def test_sampled_pstats_file_has_times_and_no_call_counts(tmp_path):
    main, solve = ("a.py", 1, "main"), ("a.py", 5, "solve")
    stats = {main: (1, 4, 0.001, 0.004, {}), solve: (3, 3, 0.003, 0.003, {main: 3}), ("__sampled__",): True}
    (tmp_path / "a.pstats").write_bytes(marshal.dumps(stats))
    gf = pg.read(tmp_path / "a.pstats")
    assert get_first_column(gf, "time") == pytest.approx({"main": 0.001, "main/solve": 0.003})
    assert "calls" not in gf.metrics.index


def test_cprofile_reads_non_ascii_names_and_64_bit_call_counts(tmp_path):
    name = sys.intern("größe")
    (tmp_path / "a.prof").write_bytes(marshal.dumps({("a.py", 1, name): (2**40, 2**40, 1.0, 1.0, {})}))
    assert get_first_column(pg.read(tmp_path / "a.prof"), "calls") == {name: 2**40}


@given(st.lists(st.tuples(st.integers(-1, 6), st.integers(0, 6), st.integers(0, 3)), max_size=30))
def test_unfolding_conserves_each_functions_total(calls):
    caller, callee, weight = np.array(calls, int).reshape(-1, 3).T
    paths = PathInterner()
    tree = unfold_call_graph(paths, "abcdefg", np.ones(7), caller, callee, weight[:, None].astype(float))
    assert np.bincount(tree.function, tree.share[:, 0]) == pytest.approx(np.ones(7))
    assert all(len(set(names := paths.get_names(path))) == len(names) for path in tree.path)


def test_unfolding_limits_node_count_of_exponential_graph():
    caller, callee = np.array(
        [
            (source, target)
            for source in range(200)
            for target in (source // 2 * 2 + 2, source // 2 * 2 + 3)
            if target < 200
        ]
    ).T
    paths = PathInterner()
    tree = unfold_call_graph(
        paths, list(map(str, range(200))), np.ones(200), caller, callee, np.ones((len(caller), 1))
    )
    assert len(paths) <= 200_000
    assert tree.share.sum() == pytest.approx(200)


def test_tau_merges_metrics_and_ranks_and_separates_samples(tmp_path):
    timers = {
        "main": (1, 2e6, 2e6),
        "main => [CONTEXT] main": (3, 0, 1e6),
        "main => [CONTEXT] main => [SAMPLE] f": (3, 1e6, 1e6),
    }
    for metric in ("TIME", "PAPI_TOT_CYC"):
        (tmp_path / f"MULTI__{metric}").mkdir()
        for rank in (0, 1):
            (tmp_path / f"MULTI__{metric}" / f"profile.{rank}.0.0").write_text(
                format_tau_profile(timers, metric)
            )
    gf = pg.read(tmp_path)
    assert gf.runs["ranks"].tolist() == [2]
    assert [
        get_first_column(gf, name)["main"]
        for name in ("time (inc)", "sampled time (inc)", "PAPI_TOT_CYC", "calls")
    ] == [2, 1, 2e6, 1]
    assert get_first_column(pg.read(tmp_path / "MULTI__TIME" / "profile.1.0.0"))["main"] == 2


@pytest.mark.parametrize("content", ["", "3 templ"])
def test_empty_tau_rank_file_raises_read_error(content, tmp_path):
    (tmp_path / "profile.0.0.0").write_text(format_tau_profile(TAU_FLAT))
    (tmp_path / "profile.1.0.0").write_text(content)
    with pytest.raises(pg.ReadError, match=r"profile\.1\.0\.0.*empty or truncated"):
        pg.read(tmp_path)


def test_timemory_components_in_one_directory_form_one_run(tmp_path):
    (tmp_path / "wall.tree.json").write_text(TIMEMORY)
    (tmp_path / "rss.tree.json").write_text(
        format_timemory_profile("peak_rss", "MB", [build_timemory_region("main", 7)])
    )
    gf = pg.read(tmp_path)
    assert (len(gf.runs), get_first_column(gf, "peak_rss")["main"], gf.metric("peak_rss").merge) == (
        1,
        7,
        "none",
    )
    (tmp_path / "again.tree.json").write_text(TIMEMORY)
    assert len(pg.read(tmp_path).runs) == 3


def test_negative_times_raise_read_error(tmp_path):
    for text in (
        format_tau_profile({"main": (1, -5, -5)}),
        json.dumps(PYINSTRUMENT | {"root_frame": build_pyinstrument_frame("f", -1)}),
    ):
        (tmp_path / "a").write_text(text)
        with pytest.raises(pg.ReadError, match="cannot be -"):
            pg.read(tmp_path / "a")


def test_folded_samples_with_an_empty_stack_are_counted(tmp_path):
    (tmp_path / "stacks.txt").write_text(" 3\nmain;solve 5\n")
    expected = {"[no frames]": 3, "main": 0, "main/solve": 5}
    assert get_first_column(pg.read(tmp_path / "stacks.txt"), "samples") == expected


def test_key_value_text_is_not_detected_as_folded_stacks(tmp_path):
    (tmp_path / "stacks.txt").write_text(FOLDED)
    (tmp_path / "settings.txt").write_text("ranks 4\nthreads 2\n")
    assert len(pg.read(tmp_path).runs) == 1


def test_cli_suppresses_hatchet_output():
    result = run_process("tree", CASES / "duplicate-siblings" / "tree.json")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("time (inc)")


def test_public_files_match_raw_values():
    gf = pg.read(get_public_path("hatchet/tau-cpi-mpi"))
    assert get_first_column(gf, rank=0)[".TAU application/MPI_Finalize()"] == pytest.approx(32304e-6)
    assert get_first_column(pg.read(get_public_path("hatchet/hpctoolkit-cpi-database")), rank="sum")[
        "<program root>"
    ] == pytest.approx(3.99824, 1e-5)
    assert (
        get_first_column(pg.read(get_public_path("hatchet/pyinstrument-hatchet-json")))[
            "<module> (examples.py)"
        ]
        == 0.47815
    )
    stacks = get_public_path("folded/perf-vertx-stacks.txt")
    assert get_inclusive_values(pg.read(stacks))["java"] == sum(
        int(line.split()[-1]) for line in stacks.read_text().splitlines()
    )


@pytest.mark.parametrize("name", ["cpi", "ping-pong"])
def test_hpctoolkit_rank_sum_matches_database_summary(name):
    import hatchet

    directory = get_public_path("hpctoolkit-v4") / name
    summary = hatchet.GraphFrame.from_hpctoolkit_latest(str(directory), label_function_nodes=False).dataframe
    actual = get_first_column(pg.read(directory).select(subtree="main thread").flat(), rank="sum")
    for function in ("main", "PMPI_Reduce" if name == "cpi" else "PMPI_Send"):
        assert actual[function] == pytest.approx(summary["time (inc)"][summary["name"] == function].sum())


def test_hpctoolkit_xml_keeps_source_locations(tmp_path):
    (tmp_path / "experiment.xml").write_text(EXPERIMENT)
    nodes = pg.read(tmp_path).nodes
    assert (set(nodes["file"]), nodes["line"].tolist()) == ({"src/a.c"}, [1, 7, 20])


def test_cubex_keeps_source_locations():
    pytest.importorskip("pycubexr")
    nodes = pg.read(get_public_path("cubex/cpi.cubex")).nodes.set_index("name")
    assert nodes.loc["main", "file"].endswith("scorep/cpi.c") and nodes.loc["main", "line"] == 50
    assert "MPI" not in nodes["file"].dropna().tolist()


@pytest.mark.parametrize(
    ("directory_name", "expected"),
    [
        ("mm.p64.size1000.r2", {"p": 64, "size": 1000}),
        ("x1.5y2,5.r1", {"x": 1.5, "y": 2.5}),
        ("x1.y2.r1", {"x": 1, "y": 2}),
        ("mm.ranks9.n3.r1", {"n": 3}),
        ("run2", {}),
    ],
)
def test_cubex_takes_parameters_from_extra_p_directory_names(directory_name, expected, tmp_path):
    pytest.importorskip("pycubexr")
    (tmp_path / directory_name).mkdir()
    shutil.copy(get_public_path("cubex/cpi.cubex"), tmp_path / directory_name)
    runs = pg.read(tmp_path).runs.drop(columns=["source", "time outside regions"])
    assert runs.to_dict("records") == [{"ranks": 4, **expected}]


def test_cubex_values_match_pycubexr():
    pycubexr = pytest.importorskip("pycubexr")
    gf = pg.read(get_public_path("cubex/cpi.cubex"))
    with pycubexr.CubexParser(get_public_path("cubex/cpi.cubex")) as cube:
        (cnode,) = [cnode for cnode in cube.all_cnodes() if cnode.region.name == "iteration"]
        time, visits = (cube.get_metric_values(cube.get_metric_by_name(name)) for name in ("time", "visits"))
        exclusive = time.cnode_values(cnode, convert_to_exclusive=True)
        assert [
            get_first_column(gf, "time", rank=rank)["cpi/main/iteration"] for rank in range(4)
        ] == pytest.approx(exclusive)
        assert get_first_column(gf, "calls", rank="sum")["cpi/main/iteration"] == visits.value(cnode)

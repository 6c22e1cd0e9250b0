"""Benchmark jobs for studies, views, operations, writers and the remaining commands."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

import hatchet
import thicket

import perfgrove as pg
from interop import METRIC
from roofline import ROOFS
from studies import STUDIES as SWEEP_STUDIES
from workloads.inputs import COUNTS, GPU_TRACE, HALVES, LAUNCHES, RUNS, SERIES, SWEEP, TRACE, TREE, TWO_TREES
from workloads.jobs import Call, Input, Job, build_frame_call, read_frame
from workloads.metadata import OPTIONAL_KEYS, RESULT_KEYS, VARYING_KEYS


def _load_all(directory: Path, load: Callable[[Path], Any] = read_frame) -> list[Any]:
    return [load(path) for path in sorted(directory.iterdir())]


def _load_as_hatchet(path: Path) -> hatchet.GraphFrame:
    return pg.to_hatchet(read_frame(path))


def _load_as_thicket(path: Path) -> thicket.Thicket:
    return pg.to_thicket(read_frame(path))


def _build_hatchet_peer(
    function: Callable[[Any], object], prepare: Callable[[Path], Any] = _load_as_hatchet
) -> tuple[str, Call]:
    return "Hatchet", Call(function, prepare)


def _build_thicket_peer(function: Callable[[Any], object]) -> tuple[str, Call]:
    return "Thicket", Call(function, _load_as_thicket)


def _compute_five_statistics(tk: thicket.Thicket) -> None:
    for name in ("mean", "median", "std", "minimum", "maximum"):
        getattr(thicket.stats, name)(tk, columns=[METRIC])


def _build_filter_peer(query: object) -> tuple[str, Call]:
    return _build_hatchet_peer(lambda frame: frame.filter(query, num_procs=1, multi_index_mode="any"))


def _build_plot_job(kind: str, job_input: Input, **options: object) -> Job:
    return Job(f"plot {kind}", job_input, build_frame_call(lambda gf: gf.plot(kind, **options).to_json()))


def _build_writer_job(extension: str, job_input: Input, peer: tuple[str, Call] | None = None) -> Job:
    call = build_frame_call(lambda gf: pg.write(gf, f"out{extension}"))
    return Job(f"write {extension}", job_input, call, f"convert {{}} -o out{extension}", peer)


def _build_result_writer_job(extension: str) -> Job:
    call = Call(lambda result: pg.write(result, f"out{extension}"), lambda path: pg.stats(read_frame(path)))
    return Job(f"write a result as {extension}", TREE, call)


def _record_regions(count: int) -> None:
    recorder = pg.Recorder()
    for _ in range(count):
        with recorder.region("step"):
            pass
    recorder.graphframe()


_FLAGS = {
    "compare": " --by variant",
    "scaling": " --kind weak",
    "portability": " --over variant",
    "saturation": " --over ranks",
}
_PEERS = {"stats": _build_thicket_peer(_compute_five_statistics)}
_BOTH_TREES = "{0}/a.cali {0}/b.cali"

STUDIES = [
    *(
        Job(name, SWEEP, build_frame_call(study), f"{name} {{}}{_FLAGS.get(name, '')}", _PEERS.get(name))
        for name, study in SWEEP_STUDIES.items()
        if name not in ("imbalance", "join")
    ),
    Job("imbalance", TREE, build_frame_call(pg.imbalance), "imbalance {}"),
    Job(
        "compare, two trees",
        TWO_TREES,
        Call(lambda frames: pg.compare(*frames), _load_all),
        peer=_build_hatchet_peer(
            lambda frames: frames[1] / frames[0], partial(_load_all, load=_load_as_hatchet)
        ),
    ),
    Job(
        "check",
        HALVES,
        Call(lambda frames: pg.check(*frames, policy={}), _load_all),
        "check {0}/a.grove {0}/b.grove",
    ),
    *(
        Job(
            f"{name}, many keys",
            job_input,
            Call(study, _load_all),
            f"{name} {{0}}/a.grove {{0}}/b.grove",
        )
        for name, study, job_input in (
            ("compare", lambda frames: pg.compare(*frames), VARYING_KEYS),
            ("compare", lambda frames: pg.compare(*frames), OPTIONAL_KEYS),
            ("check", lambda frames: pg.check(*frames, policy={}), RESULT_KEYS),
        )
    ),
    Job("history", RUNS, build_frame_call(pg.history), "history {}"),
    Job(
        "roofline",
        LAUNCHES,
        build_frame_call(lambda gf: pg.roofline(gf, ROOFS)),
        "roofline {} --roofs roofs.toml",
    ),
    Job("mix", COUNTS, build_frame_call(pg.mix), "mix {}"),
    Job("gpu", GPU_TRACE, Call(pg.Trace.gpu_summary, pg.read_trace), "gpu {}"),
]

VIEWS = [
    Job(
        "tree as text",
        TREE,
        build_frame_call(lambda gf: gf.tree().text()),
        "tree {}",
        _build_hatchet_peer(hatchet.GraphFrame.tree),
    ),
    Job(
        "tree as text, every node",
        TREE,
        build_frame_call(lambda gf: gf.tree(threshold=0, limit=len(gf.nodes)).text()),
        peer=_build_hatchet_peer(hatchet.GraphFrame.tree),
    ),
    Job("tree as HTML", TREE, build_frame_call(lambda gf: gf.tree().html())),
    Job("tree of many runs", SWEEP, build_frame_call(lambda gf: gf.tree().text()), "tree {}"),
    Job(
        "diff tree",
        TWO_TREES,
        Call(lambda result: result.tree().text(), lambda directory: pg.compare(*_load_all(directory))),
        f"compare {_BOTH_TREES}",
    ),
    Job("runs", SWEEP, command="runs {}"),
    _build_plot_job("flame", TREE),
    _build_plot_job("diff", RUNS, by="variant", baseline="Base_Seq", of="RAJA_Seq"),
    *(_build_plot_job(kind, RUNS, node="Stream_TRIAD") for kind in ("histogram", "box", "violin")),
    *(_build_plot_job(kind, RUNS) for kind in ("heatmap", "stacked")),
    _build_plot_job("scatter", SWEEP, x="ranks", node="Stream_TRIAD"),
    _build_plot_job("line", SWEEP, x="ranks", node="Stream_TRIAD"),
    _build_plot_job("parallel", SWEEP),
    _build_plot_job("series", SERIES),
    Job(
        "timeline",
        TRACE,
        Call(lambda trace: trace.plot().to_json(), pg.read_trace),
        "timeline {} -o out.html",
    ),
    Job("report", SWEEP, build_frame_call(lambda gf: pg.report(gf, "out.html")), "report {} -o out.html"),
    Job("explore", SWEEP, build_frame_call(pg.explore)),
]

_SUBTREE_QUERY = [{"name": "f1"}, "*"]
OPERATIONS = [
    Job(
        "table",
        RUNS,
        build_frame_call(lambda gf: gf.table(METRIC, by=[], config=[])),
        peer=_build_thicket_peer(lambda tk: thicket.stats.mean(tk, columns=[METRIC])),
    ),
    Job(
        "where",
        RUNS,
        build_frame_call(lambda gf: gf.where(variant="Base_Seq")),
        peer=_build_thicket_peer(lambda tk: tk.filter_metadata(lambda run: run["variant"] == "Base_Seq")),
    ),
    Job(
        "groupby",
        RUNS,
        build_frame_call(lambda gf: dict(gf.groupby("variant"))),
        peer=_build_thicket_peer(lambda tk: tk.groupby("variant")),
    ),
    Job("groupby, then the mean", RUNS, build_frame_call(lambda gf: gf.groupby("variant").mean())),
    Job("common", RUNS, build_frame_call(pg.GraphFrame.common)),
    Job("derive", RUNS, build_frame_call(lambda gf: gf.derive(rate="bytes / time"))),
    Job("concat", HALVES, Call(pg.concat, _load_all)),
    Job("join", TWO_TREES, Call(lambda frames: pg.join(*frames), _load_all)),
    Job("add_metadata", RUNS, build_frame_call(partial(pg.add_metadata, pattern="profiles/{batch}/*.cali"))),
    Job(
        "select a subtree",
        TREE,
        build_frame_call(lambda gf: gf.select(subtree="f1")),
        peer=_build_filter_peer(_SUBTREE_QUERY),
    ),
    Job(
        "select by value",
        TREE,
        build_frame_call(lambda gf: gf.select(where="time > 1")),
        peer=_build_filter_peer(lambda row: row["time"] > 1),
    ),
    Job("select entry points", TREE, build_frame_call(lambda gf: gf.select(entry_points="MPI_*"))),
    Job(
        "query",
        TREE,
        build_frame_call(lambda gf: pg.query(gf, _SUBTREE_QUERY)),
        peer=_build_filter_peer(_SUBTREE_QUERY),
    ),
    Job("flat", TREE, build_frame_call(pg.GraphFrame.flat)),
    Job("callers", TREE, build_frame_call(pg.GraphFrame.callers)),
    Job("to_hatchet", TREE, build_frame_call(pg.to_hatchet)),
    Job("from_hatchet", TREE, Call(pg.from_hatchet, _load_as_hatchet)),
    Job("to_thicket", RUNS, build_frame_call(pg.to_thicket)),
    Job("from_thicket", RUNS, Call(pg.from_thicket, _load_as_thicket)),
    Job("fold a trace", TRACE, Call(pg.Trace.fold, pg.read_trace)),
    Job(
        "window of a trace",
        TRACE,
        Call(lambda trace: trace.window(0, trace.spans["start"].median()), pg.read_trace),
    ),
]

WRITERS = [
    _build_writer_job(".grove", RUNS, _build_thicket_peer(lambda tk: tk.to_pickle("out.pickle"))),
    _build_writer_job(".parquet", RUNS),
    _build_writer_job(".csv", RUNS, _build_thicket_peer(lambda tk: tk.dataframe.to_csv("out.csv"))),
    _build_writer_job(
        ".folded",
        TREE,
        _build_hatchet_peer(lambda frame: Path("out.folded").write_text(frame.to_flamegraph())),
    ),
    Job(
        "write a trace as .json",
        TRACE,
        Call(lambda trace: pg.write(trace, "out.json"), pg.read_trace),
        "convert {} -o out.json",
    ),
    Job(
        "append to a history",
        TREE,
        build_frame_call(lambda gf: pg.append(gf, tempfile.mkdtemp(dir="."))),
        "append {} --to history",
    ),
    *map(_build_result_writer_job, (".parquet", ".csv", ".json", ".md")),
    Job(
        "write and read roofs", None, Call(lambda _: (pg.write(ROOFS, "out.toml"), pg.read_roofs("out.toml")))
    ),
]

OTHER_COMMANDS = [
    Job("version", None, command="--version"),
    Job("demo", None, command="demo"),
    Job("regions", None, command="regions"),
    Job("count, an empty program", None, command="count -- true"),
    Job("roofs, for one second", None, command="roofs --seconds 1"),
    Job(
        "sweep of ten runs",
        None,
        command=f"sweep --out sweep --repeat 10 -- {quote(sys.executable)} -S -c pass",
    ),
    Job(
        "Recorder",
        Input("count", 10_000, "regions", lambda path, count: path.write_text(str(count))),
        Call(_record_regions, lambda path: int(path.read_text())),
    ),
]

"""Every view of a synthetic call chain 10,000 deep, whose paths add up to hundreds of megabytes."""

import json

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.operations import path_patterns
from perfgrove.views.registry import CHART_KINDS

DEPTH = 10_000
LAST = f"f{DEPTH - 1}"


@pytest.fixture(scope="module")
def chain():
    """Two runs each on 2 and on 4 ranks. A level takes 1 s, and the last one 1000 s more for each rank."""
    paths = PathInterner()
    paths.add_path(f"f{level}" for level in range(DEPTH))
    sizes = [2, 2, 4, 4]
    run, rank = np.repeat(
        [(index, rank) for index, size in enumerate(sizes) for rank in range(size)], DEPTH, 0
    ).T
    node = np.tile(np.arange(DEPTH), sum(sizes))
    rows = {"node": node, "run": run, "rank": rank, "time": 1.0 + (node == DEPTH - 1) * 1000 * (1 + rank)}
    return build_frame(
        paths, rows, [{"source": f"synthetic {index}", "ranks": size} for index, size in enumerate(sizes)]
    )


@pytest.mark.parametrize("kind", sorted(set(CHART_KINDS) - {"series"}))
def test_chart_json_size_is_bounded(chain, kind):
    text = chain.plot(kind, **{"diff": {"by": "ranks"}, "scatter": {"x": "ranks"}}.get(kind, {})).to_json()
    assert len(text) < 100_000
    assert {"flame": "f39", "diff": "f39", "line": "f0"}.get(kind, LAST) in text


def test_report_size_is_bounded(chain, tmp_path):
    page = pg.report(chain, tmp_path / "deep.html", scaling="weak")
    assert page.stat().st_size < 8_000_000
    assert f"{LAST} (ranks=4) loses 1,500 s: rank 3 takes 4,001 s" in page.read_text(encoding="utf-8")


def test_explorer_bounds_payload_size_and_pattern_matching(chain, monkeypatch):
    matched_patterns, match_nodes = [], path_patterns.match_nodes
    monkeypatch.setattr(
        path_patterns,
        "match_nodes",
        lambda gf, text: (matched_patterns.append(text), match_nodes(gf, text))[1],
    )
    explorer = pg.explore(chain, scaling="weak")
    assert explorer.node.endswith(LAST)
    for index in range(1, len(explorer.tabs.titles)):
        explorer.tabs.selected_index = index
        assert 1000 < len(json.dumps(explorer.study_pane.parts)) < 200_000
    explorer.tabs.selected_index = 0
    explorer.node = "f100"
    tree = explorer.tree_tab
    tree.zoom_in.click()
    assert explorer.code.startswith(
        "view = chain.select('f100/**'); display(view.tree(sort='value', limit=160)"
    )
    assert tree.tree.parts[0]["paths"][-1].endswith("/f159")
    assert json.loads(tree.flame.parts[0]["figure"])["data"][0]["labels"][0] == "f100"
    assert set(matched_patterns) == {"f100", "f100/**"}

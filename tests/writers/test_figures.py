"""Figures as HTML, PDF, SVG and PNG, and tables as LaTeX."""

import importlib.util
import os
import re
import shutil
import struct
import sys

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.render.charts.export_style import apply_export_style
from perfgrove.render.latex import escape_latex
from perfgrove.studies.registry import get_study_names
from support import SAMPLES, write_cali

HEAT = SAMPLES / "heat/strong"
requires_kaleido = pytest.mark.skipif(not importlib.util.find_spec("kaleido"), reason="needs Kaleido")
requires_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture(scope="module")
def scaling():
    return pg.scaling(HEAT, kind="strong")


@pytest.fixture(scope="module")
def rates_figure():
    return pg.rates(SAMPLES / "rajaperf/sizes").plot()


@requires_kaleido
@requires_browser
def test_pdf_is_one_column_wide_and_has_vector_text(scaling, tmp_path):
    pg.write(scaling, tmp_path / "a.pdf", style="one-column", height=2)
    content = (tmp_path / "a.pdf").read_bytes()
    (media_box,) = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", content)
    assert list(map(float, media_box)) == pytest.approx([3.33 * 72, 2 * 72], abs=1.5)
    assert b"/FontFile" in content
    assert b"/Subtype /Image" not in content


@requires_kaleido
@requires_browser
def test_paper_png_has_600_dots_per_inch(scaling, tmp_path):
    pg.write(scaling.plot(), tmp_path / "a.PNG", style="two-column")
    assert struct.unpack(">I", (tmp_path / "a.PNG").read_bytes()[16:20]) == (7 * 600,)


@requires_kaleido
@requires_browser
def test_command_writes_greyscale_svg(cli, tmp_path):
    flags = [
        "--plot-option",
        "show=speedup",
        "--plot-option",
        "node=stencil",
        "--plot-option",
        "node=residual",
    ]
    result = cli(
        "scaling", HEAT, "--plot", tmp_path / "a.svg", "--plot-style", "one-column", "--greyscale", *flags
    )
    assert result.code == 0, result.err
    assert "caption: Strong scaling speedup of stencil and residual" in result.err
    text = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert {"speedup", "stencil", "residual"} <= set(re.findall(r">([^<]+)</text>", text))
    # Plotly leaves an empty, blue scroll bar in each legend.
    colours = re.findall(r"rgb\((\d+), (\d+), (\d+)\)", re.sub('<rect class="scrollbar"[^>]*>', "", text))
    assert len(set(colours)) > 2
    assert all(len(set(channels)) == 1 for channels in colours)


def test_missing_kaleido_names_the_extra_before_reading(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "kaleido", None)
    result = cli("hotspots", tmp_path / "absent.cali", "--plot", tmp_path / "a.pdf")
    assert result.code == 2
    assert "pip install kaleido" in result.err


@requires_kaleido
def test_missing_browser_error_has_install_instructions(scaling, monkeypatch, tmp_path):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "absent"))
    with pytest.raises(pg.PerfgroveError, match="apt install chromium"):
        pg.write(scaling, tmp_path / "a.pdf")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.eps", {}, r"ends in one of \.pdf, \.svg, \.png, \.html"),
        ("a.html", {"style": "paper"}, "screen, one-column, two-column"),
        ("a.html", {"height": 400}, "height is in inches"),
        ("a.html", {"metric": "time"}, "no option for a.html"),
    ],
)
def test_invalid_figure_option_raises_perfgrove_error(scaling, tmp_path, name, options, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.write(scaling.plot(), tmp_path / name, **options)


@pytest.mark.parametrize("name", [*get_study_names(), "gpu"])
def test_study_command_has_plot_flag(cli, name):
    assert "--plot-option" in cli(name, "--help").out


@pytest.mark.parametrize(
    "arguments", [["hotspots"], ["compare", "--by", "ranks"], ["imbalance", "--format", "csv"]]
)
def test_plot_flag_leaves_stdout_unchanged(cli, tmp_path, arguments):
    assert cli(*arguments, HEAT, "--plot", tmp_path / "a.html").out == cli(*arguments, HEAT).out
    assert "Plotly.newPlot" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--greyscale"], "--greyscale needs --plot"),
        (["--plot", "a.html", "--plot-option", "top"], "takes NAME=VALUE"),
        (["--plot", "a.html", "--plot-option", "colour=x"], "Its options are: top"),
    ],
)
def test_invalid_plot_flag_exits_with_2(cli, flags, message):
    result = cli("hotspots", HEAT, *flags)
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize(("style", "column_count"), [("one-column", 2), ("two-column", 4)])
def test_paper_style_rearranges_panels(rates_figure, style, column_count):
    original = rates_figure.to_json()
    document = apply_export_style(rates_figure, style, greyscale=False, height=None).figure
    axes = [axis for name, axis in document["layout"].items() if name.startswith("xaxis")]
    assert (len(axes), len({axis["domain"][0] for axis in axes})) == (10, column_count)
    assert "title" not in document["layout"]
    dashes = {trace["name"]: trace["line"]["dash"] for trace in document["data"]}
    assert len(set(dashes.values())) == len(dashes) == 4
    assert rates_figure.to_json() == original


def test_latex_escapes_special_characters():
    assert escape_latex(r"a_b&c%#${}") == r"a\_b\&c\%\#\$\{\}"
    assert escape_latex(r"\input~^") == r"\textbackslash{}input\textasciitilde{}\textasciicircum{}"
    assert escape_latex("[v<T>]--x") == r"{[}v\textless{}T\textgreater{}{]}-{}-x"


def test_result_as_latex_has_a_row_per_region(tmp_path, cli):
    path = write_cali(tmp_path / "run.cali", [("a_b", 3.0), ("50%", 1e-6)])
    pg.write(pg.hotspots(path), tmp_path / "a.tex")
    text = (tmp_path / "a.tex").read_text(encoding="utf-8")
    assert re.search(r"a\\_b & .*3\.00 s", text)
    assert re.search(r"50\\% & .*1\.00 \$\\mu\$s", text)
    assert cli("hotspots", path, "--format", "latex").out == text


def test_data_frame_as_latex_keeps_its_named_index(tmp_path):
    table = pd.DataFrame({"time_s": [1.5, -2.25]}, pd.Index(["a", "b"], name="region"))
    pg.write(table, tmp_path / "a.tex")
    lines = (tmp_path / "a.tex").read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if "&" in line] == [
        r"region & time\_s \\",
        r"a & 1.50 \\",
        r"b & $-$2.25 \\",
    ]

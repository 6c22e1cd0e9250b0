"""The report's HTML source. browser/ tests it in Chromium."""

import html
import itertools
import json
import re

import pytest

import perfgrove as pg
from support import SAMPLES, get_campaign_directory, write_cali

RAJAPERF = SAMPLES / "rajaperf"


def read_body(path):
    return path.read_text(encoding="utf-8").partition("</main>")[0]


def read_section_ids(path):
    return re.findall(r'<section id="(\w+)"', read_body(path))


def read_findings(path):
    return html.unescape(read_body(path).partition('<section id="findings">')[2].partition("</section>")[0])


def read_chart(path, section_id):
    """Return the figure of a section, as a dict."""
    section = read_body(path).partition(f'<section id="{section_id}">')[2]
    return json.loads(json.loads(re.search('application/json">(.*?)</script>', section)[1])["figure"])


def list_hover_texts(figure):
    return [text for trace in figure["data"] for text in trace.get("hovertext", ())]


def test_campaign_report_compares_algorithms_and_phases(tmp_path):
    """Synthetic runs. `comp` takes slowdown * size / ranks seconds, and `comm` as many as there are ranks."""
    grid = itertools.product({"merge": 1, "radix": 3}.items(), (160, 320, 640), (2, 4, 8))
    runs = [(*algorithm, size, ranks) for algorithm, size, ranks in grid]
    runs += [("gpu", 0.01, size, 1) for size in (160, 320, 640)]
    for index, (algorithm, slowdown, size, ranks) in enumerate(runs):
        records = [("main/comp", slowdown * size / ranks), ("main/comm", ranks)]
        metadata = {"algorithm": algorithm, "input_size": size, "mpi.world.size": ranks}
        write_cali(tmp_path / "runs" / f"{index}.cali", records, **metadata)
    page = pg.report(pg.read(tmp_path / "runs"), tmp_path / "report.html")
    expected_ids = ["scaling", "speedup", "weak", "overview", "serial", "communication"]
    assert read_section_ids(page)[1:7] == expected_ids
    overview = read_chart(page, "overview")
    assert [trace["name"] for trace in overview["data"]] == ["merge"] * 3 + ["radix"] * 3
    assert "radix input_size=640<br>962 s at ranks 2" in list_hover_texts(overview)
    assert "main<br>7.40 s at input_size 640" in list_hover_texts(read_chart(page, "serial"))
    assert "comm radix<br>8.00 s at ranks 8" in list_hover_texts(read_chart(page, "communication"))
    # radix takes 962 s on 2 ranks and 248 s on 8; merge 322 s and 88 s.
    assert "radix 3.88× (from 2 to 8 ranks), merge 3.66×" in read_findings(page)


@pytest.mark.parametrize("name", ["sorting-small", "rajaperf-throughput"])
def test_public_campaign_report_has_no_jargon(tmp_path, name):
    page = pg.report(pg.read(get_campaign_directory(name)), tmp_path / "report.html")
    assert page.stat().st_size < 10_000_000
    assert not re.findall(r"\bseries\b|contest|show=|--show|<button>run<", read_body(page))


def test_suite_report_is_under_8_mb_and_starts_with_findings(tmp_path, cli):
    page = tmp_path / "suite.html"
    assert cli("report", RAJAPERF / "suite", "-o", page).code == 0
    assert page.stat().st_size < 8_000_000
    assert read_section_ids(page)[:4] == ["findings", "overhead", "tunings", "hotspots"]
    assert not {"imbalance", "scaling_weak", "stats", "check", "compare"} & set(read_section_ids(page))
    assert "Apps_EDGE3D takes the most time" in read_findings(page)


def test_heading_names_the_filters(tmp_path, cli):
    page = tmp_path / "filtered.html"
    filters = [
        "--where",
        "variant=RAJA_Seq,Base_Seq",
        "--where",
        "tuning == 'default'",
        "--select",
        "Stream_*",
    ]
    assert cli("report", RAJAPERF / "suite", *filters, "-o", page).code == 0
    heading = html.unescape(read_body(page).partition('<section id="findings">')[0].partition("<h1>")[2])
    assert "variant = RAJA_Seq,Base_Seq; tuning == 'default'" in heading
    assert "5 regions, at or below Stream_ADD" in heading


def test_overhead_is_listed_worst_first(tmp_path):
    body = read_body(pg.report(pg.read(RAJAPERF / "suite").where(tuning="default"), tmp_path / "suite.html"))
    section = body.partition('<section id="overhead">')[2].partition("</section>")[0]
    for pattern in (r"takes ([\d.]+)× the time", r">([\d.]+)×</td>"):
        ratios = list(map(float, re.findall(pattern, section)))
        assert len(ratios) >= 4
        assert ratios == sorted(ratios, reverse=True)


def test_an_mpi_report_names_the_imbalance(tmp_path):
    page = pg.report(pg.read(SAMPLES / "heat/strong/ranks-8.cali"), tmp_path / "heat.html")
    assert re.search("stencil.*rank 3", read_findings(page))
    assert "overhead" not in read_section_ids(page)


def test_a_baseline_adds_the_regressions(tmp_path, cli):
    page = tmp_path / "change.html"
    result = cli("report", RAJAPERF / "changed-build", "--baseline", RAJAPERF / "same-build", "-o", page)
    assert result.code == 0
    assert {"check", "diff"} <= set(read_section_ids(page))
    body = html.unescape(read_body(page))
    assert "<h1>RAJA Performance Suite: changed-build against same-build</h1>" in body
    assert not re.search(r"rose by|No significant change|--show|in run \d", body)
    assert "Table “outliers”" in body
    assert len(re.sub("<[^>]*>", " ", read_findings(page)).split()) < 250
    assert "FAILED" in read_findings(page) and "Basic_DAXPY" in body
    # One outlier repeat makes its mean 15 times Base's.
    assert not re.search("(rise|worst).*Basic_INIT3", read_findings(page))


def test_inapplicable_gate_is_reported_as_not_judged(tmp_path):
    before, after = (pg.read(SAMPLES / f"heat/strong/ranks-{ranks}.cali") for ranks in (4, 8))
    assert "Not judged" in read_findings(pg.report(after, tmp_path / "report.html", baseline=before))


def test_personal_metadata_is_omitted(tmp_path):
    for index, user in enumerate(["first-user", "second-user"]):
        personal_metadata = {
            "user": user,
            "hostname": f"private-host{index}",
            "working_directory": f"/home/{user}",
        }
        path = tmp_path / user / "run.cali"
        write_cali(
            path,
            [("main/solve", 1.0 + index)],
            API_TOKEN="not-for-sharing",
            launchdate=1_700_000_000 + index,
            **personal_metadata,
        )
    gf = pg.read(tmp_path)
    text = read_body(pg.report(gf, tmp_path / "report.html", baseline=gf.where(user="first-user")))
    text += read_body(pg.report(gf.where(user="first-user", hostname="private-host0"), tmp_path / "one.html"))
    assert "solve" in text
    assert re.findall("first-user|second-user|private-host|not-for-sharing", text) == []


def test_baseline_without_shared_paths_exits_with_2(tmp_path, cli):
    one, other = (write_cali(tmp_path / f"{name}.cali", [(name, 1.0)]) for name in ("one", "other"))
    result = cli("report", one, "--baseline", other, "-o", tmp_path / "report.html")
    assert (result.code, "share no call path" in result.err) == (2, True)
    assert not (tmp_path / "report.html").exists()


def test_report_does_not_overwrite_profile(tmp_path):
    path = write_cali(tmp_path / "run.cali", [("main", 1.0)])
    before = path.read_bytes()
    with pytest.raises(pg.PerfgroveError, match="ends in .html"):
        pg.report(pg.read(path), path)
    assert path.read_bytes() == before

"""Shared outputs and anonymized files hold no personal data. The people here are synthetic."""

import re
import shutil
import zipfile

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.model.privacy.pseudonyms import Pseudonymizer
from support import CASES, get_public_path, write_cali

PERSONAL_DATA = re.compile(
    r"FAKE|secretproj|env\.USER|user1|home\W+(u002f)?user|zqlogin|xvlogin|Testperson|555.0100", re.IGNORECASE
)


def find_leaks(path):
    if path.suffix == ".grove":
        with zipfile.ZipFile(path) as archive:
            tables = [pd.read_parquet(archive.open(f"{name}.parquet")).to_csv() for name in ("runs", "nodes")]
            return PERSONAL_DATA.findall("".join([*tables, archive.read("perfgrove.json").decode()]))
    if path.suffix == ".parquet":
        return PERSONAL_DATA.findall(pd.read_parquet(path).to_csv() + path.read_text("latin-1"))
    from plotly.offline import get_plotlyjs

    return PERSONAL_DATA.findall(path.read_text("utf-8").replace(get_plotlyjs(), ""))


@pytest.fixture
def campaign(tmp_path):
    """Two users' runs, whose names are in parameters, region names, file paths and notes."""
    root = tmp_path / "home/zqlogin/campaign"
    for side, slowdown in (("old", 1), ("new", 2)):
        for login, host in (("zqlogin", "fastnode"), ("xvlogin", "slownode")):
            for repeat in range(5):
                metadata = {
                    "user": login,
                    "uid": f"{login[0].upper()} Testperson,Room 1,+1 555 0100",
                    "hostname": f"{host}{repeat}.example.org",
                    "mesh": f"/scratch/{login}/mesh.dat",
                    "label": f"{login}_test",
                    "contact": f"{login}@example.org",
                    "working_directory": f"/home/{login}/secretproj",
                }
                records = [(("main", "/home/zqlogin/app.py:3(solve)"), slowdown * (1 + repeat / 1000))]
                write_cali(root / side / login / f"{host}{repeat}.cali", records, **metadata)
        (root / side / "empty.cali").touch()
    return root


@pytest.mark.parametrize("case", ["env-leak", "campaign"])
def test_gate_outputs_and_report_hold_no_personal_data(cli, tmp_path, campaign, case):
    root = campaign if case == "campaign" else CASES / "campaigns/env-leak"
    outputs = {"--markdown": "a.md", "--json": "a.json", "--junit": "a.xml", "--plot": "a.html"}
    flags = [word for flag, name in outputs.items() for word in (flag, tmp_path / name)]
    assert cli("check", root / "old", root / "new", "--on-error", "skip", *flags).code == (case == "campaign")
    report_flags = ["--baseline", root / "old", "--on-error", "skip", "-o", tmp_path / "report.html"]
    assert cli("report", root / "new", *report_flags).code == 0
    for name in (*outputs.values(), "report.html"):
        assert find_leaks(tmp_path / name) == [], name


def test_result_exports_keep_configurations_and_values(campaign, tmp_path):
    result = pg.stats(pg.read(campaign / "new", on_error="skip"))
    for name in ("a.json", "a.md", "a.csv", "a.parquet"):
        pg.write(result, tmp_path / name)
        assert find_leaks(tmp_path / name) == [], name
    exported = pd.read_parquet(tmp_path / "a.parquet")
    assert exported["mean"].tolist() == result.table["mean"].tolist()
    assert exported["mesh"].nunique() == 2
    assert "zqlogin" in result.table.to_csv()


def test_the_runs_listing_keeps_every_key(cli):
    assert "user1" in cli("runs", CASES / "campaigns/env-leak/new", "--format", "csv").out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/jd/a and /gpfs/fs1/home/xy/b", "~person-1/a and ~person-2/b"),
        ("-I/Users/jd/include", "-I~person-1/include"),
        (r"C:\Users\jd\a.csv", r"~person-1\a.csv"),
        ("/global/homes/j/jd/a /home1/01234/jd/b /g/g90/jd/c", "~person-1/a ~person-1/b ~person-1/c"),
        ("max of /scratch/max/a", "max of /scratch/person-1/a"),
        ("by some.one, SomeOne", "by person-1, person-1"),
        ("main/home/solve memcpy@libc.so GB/s https://example.org/users/a", None),
    ],
)
def test_scrub_text_replaces_personal_data(text, expected):
    assert Pseudonymizer(["max", "Some One"]).scrub_text(text) == (expected or text)


def assert_same_partitions(original, anonymized):
    for key in original.runs:
        assert (pd.factorize(anonymized.runs[key])[0] == pd.factorize(original.runs[key])[0]).all(), key
    assert anonymized.data.equals(original.data)


@pytest.mark.parametrize("name", ["a.grove", "a.parquet", "a.csv"])
def test_anonymize_flag_removes_personal_data(cli, campaign, tmp_path, name):
    assert cli("convert", campaign, "--on-error", "skip", "--anonymize", "-o", tmp_path / name).code == 0
    assert find_leaks(tmp_path / name) == []


def test_anonymizing_keeps_the_design(campaign, tmp_path):
    gf = pg.read(campaign, on_error="skip")
    pg.write(gf, tmp_path / "a.grove", anonymize=True)
    anonymized = pg.read(tmp_path / "a.grove")
    assert_same_partitions(gf, anonymized)
    assert not re.search("secretproj|fastnode|slownode|example.org", anonymized.runs.to_csv())
    assert anonymized.runs["hostname"].str.rstrip("0123456789").nunique() == 2
    levels = anonymized.runs["source"].str.split("/", expand=True)
    assert (set(levels[0]), levels[1].nunique()) == ({"old", "new"}, 2)

    pg.write(gf, tmp_path / "b.grove", anonymize=True, without=["user", "uid"])
    assert find_leaks(tmp_path / "b.grove") == []


def test_host_groups_survive_anonymizing_without_their_names(tmp_path):
    for index in range(10):
        host, seconds = ("fastnode", 1) if index % 2 else ("slownode", 3)
        write_cali(
            tmp_path / f"runs/{index}.cali", [("main", seconds + index / 1000)], hostname=f"{host}{index}"
        )
    gf = pg.read(tmp_path / "runs")
    assert set(gf.runs["host group"]) == {"fastnode", "slownode"}
    pg.write(gf, tmp_path / "a.grove", anonymize=True)
    anonymized = pg.read(tmp_path / "a.grove")
    assert pg.stats(anonymized).table["n"].tolist() == [5, 5]
    assert not re.search(
        "fastnode|slownode", f"{anonymized.runs.to_csv()}{anonymized.notes}{anonymized.role_assignments}"
    )


def test_separately_anonymized_files_share_no_host(campaign, tmp_path):
    hosts = []
    for login in ("zqlogin", "xvlogin"):
        pg.write(pg.read(campaign / "new" / login), tmp_path / f"{login}.grove", anonymize=True)
        hosts.append(set(pg.read(tmp_path / f"{login}.grove").runs["hostname"]))
    assert hosts[0].isdisjoint(hosts[1])


def test_anonymizing_the_four_machines_campaign_leaks_nothing(tmp_path):
    shutil.unpack_archive(get_public_path("campaigns/rajaperf-four-machines.tar.xz"), tmp_path / "runs")
    gf = pg.read(tmp_path / "runs")
    pg.write(gf, tmp_path / "a.grove", anonymize=True)
    anonymized = pg.read(tmp_path / "a.grove")
    assert_same_partitions(gf, anonymized)
    text = anonymized.runs.to_csv()
    assert [
        name for key in ("user", "uid", "hostname") for name in gf.runs[key].unique() if name in text
    ] == []

"""Run the shell steps of the manual's CI recipes, with stand-ins for pip, cmake and the program."""

import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

import perfgrove as pg
from support import ROOT, build_child_environment

pytestmark = pytest.mark.skipif(
    not (shutil.which("bash") and shutil.which("git")), reason="needs bash and git"
)

RECIPES = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text(encoding="utf-8"), re.DOTALL)
PULL_REQUEST_GITHUB, PULL_REQUEST_GITLAB, NIGHTLY_GITHUB, NIGHTLY_GITLAB = RECIPES
# Caliper stores the output path in each profile: as spot:output in older releases, and now as opts:output.
OUTPUT_KEYS = ("spot:output", "opts:output")

# The program rewrites a real profile: synthetic noise, and solve slowed by the factor it was built with.
PROGRAM = f"""#!{sys.executable} -S
import os, random, re, time
output = re.fullmatch(r"spot\\(output=(.*)\\)", os.environ["CALI_CONFIG"])[1]
factor = float(open(__file__ + ".factor").read())
random.seed(output + os.environ["NIGHT"])
main, solve, io = (seconds * random.gauss(1, 0.005) for seconds in (0.05, 0.1 * factor, 0.04))
text = open({str(ROOT / "tests" / "data" / "recipes" / "spot.cali")!r}).read()
replacements = {{
    "0.197373": main + solve + io, "0.0494654": main, "0.104799": solve, "0.0431085": io,
    "runs/1.cali": output, "opts:output": os.environ["OUTPUT_KEY"],
    "1799458311": 1799458311 + 86400 * int(os.environ["NIGHT"]),
}}
open(output, "w").write(re.sub("|".join(replacements), lambda match: str(replacements[match[0]]), text))
"""
TOOLS = {
    "pip": "#!/bin/sh\n",
    "cmake": '#!/bin/sh\nif [ "$1" = -S ]; then mkdir -p "$4" && cp "$2/app" "$2/app.factor" "$4"; fi\n',
    # Starting an interpreter per step would dominate the test, so run_job runs the arguments in-process.
    "perfgrove": '#!/bin/sh\nprintf "%s\\n" "$@" > "$ARGUMENTS_PATH"\n',
}


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def write_sources(directory, factor):
    write_executable(directory / "app", PROGRAM)
    (directory / "app.factor").write_text(str(factor))


@pytest.fixture
def run_job(cli, monkeypatch, tmp_path):
    """Return a function that runs a recipe's shell steps, and returns the first non-zero exit code or 0."""
    for name, text in TOOLS.items():
        write_executable(tmp_path / "bin" / name, text)
    arguments_path = tmp_path / "arguments"

    def run_step(script, environment):
        arguments_path.write_text("")
        exit_code = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment).returncode
        arguments = arguments_path.read_text().splitlines()
        return exit_code or (cli(*arguments).code if arguments else 0)

    def run_steps(recipe, workspace, **variables):
        document = yaml.safe_load(recipe)
        (job,) = document.get("jobs", document).values()
        environment = build_child_environment(
            PATH=f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}",
            GITHUB_STEP_SUMMARY=str(workspace / "summary.md"),
            ARGUMENTS_PATH=str(arguments_path),
            **{"NIGHT": "0", **variables},
        )
        exit_code = 0
        for step in job.get("steps") or [{"run": script} for script in job["script"]]:
            if "run" in step and (not exit_code or step.get("if") == "always()"):
                monkeypatch.chdir(workspace / step.get("working-directory", ""))
                step_exit_code = run_step(re.sub(r"\$\{\{.*?\}\}", "placeholder", step["run"]), environment)
                exit_code = exit_code or step_exit_code
        return exit_code

    return run_steps


def get_reported_failures(workspace):
    """Return the regions that the job's summary or JUnit report shows as regressed."""
    if (workspace / "summary.md").exists():
        return re.findall(
            r"\| *(main\S*) *\| *regressed", (workspace / "summary.md").read_text(encoding="utf-8")
        )
    cases = ElementTree.parse(workspace / "gate.xml").iter("testcase")
    return re.findall(
        r"main\S*", " ".join(case.get("name") for case in cases if case.find("failure") is not None)
    )


@pytest.mark.parametrize(("factor", "output_key"), list(zip((1, 1.3), OUTPUT_KEYS, strict=True)))
def test_github_pull_request_recipe(factor, output_key, run_job, tmp_path):
    workspace = tmp_path / "workspace"
    write_sources(workspace / "old", 1)
    write_sources(workspace / "new", factor)
    assert run_job(PULL_REQUEST_GITHUB, workspace, OUTPUT_KEY=output_key) == int(factor > 1)
    assert get_reported_failures(workspace) == ["main/solve"] * (factor > 1)


@pytest.mark.parametrize(("factor", "output_key"), list(zip((1.3, 1), OUTPUT_KEYS, strict=True)))
def test_gitlab_merge_request_recipe(factor, output_key, run_job, tmp_path):
    workspace = tmp_path / "workspace"
    write_sources(workspace, 1)
    script = "git init -q && git add . && git write-tree"
    base = subprocess.run(script, shell=True, cwd=workspace, check=True, capture_output=True, text=True)
    write_sources(workspace, factor)
    variables = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": base.stdout.strip(), "OUTPUT_KEY": output_key}
    assert run_job(PULL_REQUEST_GITLAB, workspace, **variables) == int(factor > 1)
    assert get_reported_failures(workspace) == ["main/solve"] * (factor > 1)


@pytest.mark.parametrize(
    ("recipe", "output_key"),
    list(zip((NIGHTLY_GITHUB, NIGHTLY_GITLAB), OUTPUT_KEYS, strict=True)),
    ids=["github", "gitlab"],
)
def test_nightly_recipe(recipe, output_key, run_job, tmp_path):
    workspace = tmp_path / "workspace"

    def run_night(night, factor):
        write_sources(workspace, factor)
        commits = dict.fromkeys(("GITHUB_SHA", "CI_COMMIT_SHA"), f"{night:040x}")
        return run_job(recipe, workspace, NIGHT=str(night), OUTPUT_KEY=output_key, **commits)

    assert run_night(0, 1) == 3
    # The nights before the first verdict are appended in this process, which is faster.
    for night in range(1, 5):
        variables = {
            "CALI_CONFIG": "spot(output=tonight.cali)",
            "NIGHT": str(night),
            "OUTPUT_KEY": output_key,
        }
        subprocess.run([workspace / "app"], cwd=workspace, env=variables, check=True)
        pg.append(workspace / "tonight.cali", workspace / "history", metadata={"commit": f"{night:040x}"})
    assert run_night(5, 1) == 0
    assert run_night(6, 1.3) == 1
    assert get_reported_failures(workspace) == ["main/solve"]
    assert set(pg.read(workspace / "history").runs[output_key]) == {"tonight.cali"}
    assert len(list((workspace / "history").iterdir())) == 7

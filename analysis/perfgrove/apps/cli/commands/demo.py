"""`perfgrove demo`."""

from __future__ import annotations

from pathlib import Path

from perfgrove.readers.read import read
from perfgrove.render.terminal import join_lines
from perfgrove.studies.compare.study import compare

# The four .cali files of sample_data/rajaperf/sizes/1000000, so that an installed package has them.
_DEMO_DIRECTORY = Path(__file__).parents[2] / "demo_runs"


def run_command() -> None:
    """Show a hotspot tree and a comparison of four real RAJAPerf variants that come with perfgrove."""
    gf = read(_DEMO_DIRECTORY)
    examples = {
        "Where does the time go?": (
            "tree RUNS --where variant=Base_Seq",
            gf.where(variant="Base_Seq").tree(),
        ),
        "How do the variants compare?": (
            "compare RUNS --by variant --baseline Base_Seq",
            compare(gf, by="variant", baseline="Base_Seq").tree(),
        ),
    }
    for heading, (arguments, tree) in examples.items():
        print(
            join_lines([[(heading, "bold")], [(f"$ perfgrove {arguments}", "cold")]]),
            tree,
            sep="\n\n",
            end="\n\n",
        )
    print(f"RUNS is {_DEMO_DIRECTORY}")
    print("Replace it with your own profile or directory. `perfgrove --help` lists the other commands.")

"""Time the roofline study on many kernel launches, relative to the time to read them.

The files are synthetic. Reading is compared with pandas.read_csv on the same file, which only parses it.
Usage: python benchmarks/roofline.py [LAUNCHES]
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import perfgrove as pg
from common import measure_min_seconds
from perfgrove.model.roofs import Roof, Roofs

ROOFS = Roofs(
    (
        *(Roof("memory", level, rate) for level, rate in (("L1", 19000), ("L2", 5000), ("DRAM", 1500))),
        *(Roof("compute", precision, rate) for precision, rate in (("fp64", 9700), ("fp32", 19500))),
    )
)
NSIGHT_METRICS = {
    "gpu__time_duration.sum": "ns",
    **{f"{unit}bytes.sum": "byte" for unit in ("dram__", "lts__t_", "l1tex__t_")},
    **{
        f"sm__sass_thread_inst_executed_op_{precision_letter}{operation}_pred_on.sum": "inst"
        for precision_letter in "df"
        for operation in ("add", "mul", "fma")
    },
}


def generate_launches(launch_count: int, kernel_count: int, metric_count: int) -> list[tuple[str, list[int]]]:
    rng = np.random.default_rng(0)
    values = rng.integers(10**5, 10**8, (launch_count, metric_count))
    values[:, 0] //= 100
    names = [
        f"void solver::stage<double, {index % kernel_count}>(int, double*)" for index in range(launch_count)
    ]
    return list(zip(names, values.tolist(), strict=True))


def generate_nsight_details(launch_count: int, kernel_count: int) -> str:
    lines = ['"ID","Process ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"']
    for launch_id, (name, values) in enumerate(
        generate_launches(launch_count, kernel_count, len(NSIGHT_METRICS))
    ):
        lines += [
            f'"{launch_id}","7","{name}","Command line profiler metrics","{metric}","{unit}","{value:,}"'
            for (metric, unit), value in zip(NSIGHT_METRICS.items(), values, strict=True)
        ]
    return "\n".join([*lines, ""])


def generate_nsight_raw(launch_count: int, kernel_count: int) -> str:
    rows = [["ID", "Process ID", "Kernel Name", *NSIGHT_METRICS], ["", "", "", *NSIGHT_METRICS.values()]]
    for launch_id, (name, values) in enumerate(
        generate_launches(launch_count, kernel_count, len(NSIGHT_METRICS))
    ):
        rows.append([str(launch_id), "7", name, *(f"{value:,}" for value in values)])
    return "".join('"' + '","'.join(row) + '"\n' for row in rows)


def generate_region_table(launch_count: int, kernel_count: int) -> str:
    rows = (
        f'"{name}",{nanoseconds * 1e-9:.9f},{flops},{byte_count}\n'
        for name, (nanoseconds, flops, byte_count) in generate_launches(launch_count, kernel_count, 3)
    )
    return "region,seconds,flops,bytes\n" + "".join(rows)


def main(launch_count: int) -> None:
    cases: list[tuple[Callable[[int, int], str], int]] = [
        (generate_nsight_details, 200),
        (generate_nsight_raw, 200),
        (generate_region_table, 200),
        (generate_nsight_details, launch_count),
    ]
    print(f"{launch_count:,} launches; seconds")
    print(
        f"{'file':16}{'kernels':>9}{'MB':>6}{'pandas':>8}{'read':>8}{'/pandas':>9}{'study':>8}{'/read':>7}{'chart':>7}"
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "synthetic.csv"
        for generate_text, kernel_count in cases:
            path.write_text(generate_text(launch_count, kernel_count))
            pandas_seconds = measure_min_seconds(
                partial(pd.read_csv, path, thousands=",", low_memory=False), 2
            )
            read_seconds = measure_min_seconds(partial(pg.read, path, progress=False), 2)
            gf = pg.read(path, progress=False)
            study_seconds = measure_min_seconds(partial(pg.roofline, gf, ROOFS))
            chart_seconds = measure_min_seconds(pg.roofline(gf, ROOFS).plot, 2)
            print(
                f"{generate_text.__name__.removeprefix('generate_'):16}{kernel_count:9,}"
                f"{path.stat().st_size / 1e6:6.0f}{pandas_seconds:8.2f}{read_seconds:8.2f}"
                f"{read_seconds / pandas_seconds:9.2f}{study_seconds:8.3f}"
                f"{study_seconds / read_seconds:7.2f}{chart_seconds:7.2f}"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)

"""Compare the scaling models with those of Extra-P, which runs in an environment of its own."""

from __future__ import annotations

import argparse
import json
import subprocess
import time

import numpy as np
import pandas as pd

import perfgrove as pg
from perfgrove.statistics import scaling_models
from perfgrove.utils.arrays import Groups

# Reads the scales, the curves and a target scale. Writes each curve's powers, fitted values and prediction.
_EXTRA_P_PROGRAM = """
import json, sys, time, warnings
from extrap.entities.callpath import Callpath
from extrap.entities.coordinate import Coordinate
from extrap.entities.measurement import Measurement
from extrap.entities.metric import Metric
from extrap.modelers.single_parameter.basic import SingleParameterModeler

warnings.simplefilter("ignore")
scales, curves, target = json.load(sys.stdin)
start, rows = time.process_time(), []
for curve in curves:
    points = [Measurement(Coordinate(p), Callpath("f"), Metric("t"), [t]) for p, t in zip(scales, curve)]
    function = SingleParameterModeler().create_model(points).hypothesis.function
    powers = {t.term_type: float(t.exponent) for term in function.compound_terms for t in term.simple_terms}
    values = [float(function.evaluate(p)) for p in [*scales, target]]
    rows.append([powers.get("polynomial", 0), powers.get("logarithm", 0), *values])
json.dump([rows, time.process_time() - start], sys.stdout)
"""


def fit_with_extra_p(python: str, times: pd.DataFrame, target: float) -> tuple[np.ndarray, float]:
    """Return a row per curve (the two powers, the fitted values, the value at `target`) and CPU seconds."""
    request = json.dumps([times.columns.tolist(), times.to_numpy().tolist(), target])
    output = subprocess.run(
        [python, "-c", _EXTRA_P_PROGRAM], input=request, stdout=subprocess.PIPE, text=True, check=True
    )
    rows, seconds = json.loads(output.stdout)
    return np.array(rows), seconds


def fit_with_perfgrove(times: pd.DataFrame, target: float) -> tuple[np.ndarray, float]:
    """Return the same as `fit_with_extra_p`."""
    scales, start = times.columns.to_numpy(float), time.process_time()
    curves = Groups(np.repeat(np.arange(len(times)), len(scales)))
    models = scaling_models.fit_models(np.tile(scales, len(times)), times.to_numpy().ravel(), curves)
    values = [scaling_models.evaluate_models(models, scale) for scale in (*scales, target)]
    return np.nan_to_num(np.column_stack([models["a"], models["b"], *values])), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", help="the profiles of one weak-scaling series")
    parser.add_argument("--python", required=True, help="the interpreter of an environment with extrap")
    arguments = parser.parse_args()
    table = pg.scaling(arguments.profiles, kind="weak", rank="mean").table
    times = table.pivot(index="path", columns="ranks", values="time").dropna()
    times = times[(times > 0).all(axis=1)]
    largest, measured = int(times.columns[-1]), times.to_numpy()
    fitters = {
        "perfgrove": fit_with_perfgrove,
        "Extra-P": lambda *args: fit_with_extra_p(arguments.python, *args),
    }
    print(f"{len(times)} regions at {times.columns.tolist()} ranks")
    powers = []
    for name, fit_curves in fitters.items():
        rows, seconds = fit_curves(times, largest)
        fit_error = np.abs(rows[:, 2:-1] / measured - 1).mean(axis=1)
        prediction_error = np.abs(fit_curves(times.iloc[:, :-1], largest)[0][:, -1] / measured[:, -1] - 1)
        powers.append(rows[:, :2])
        print(
            f"{name:10} constant models: {(~rows[:, :2].any(axis=1)).sum()}; {seconds:.3f} s\n"
            f"  fit error: median {np.median(fit_error):.1%}, mean {fit_error.mean():.1%}\n"
            f"  error at {largest} ranks, fitted without them: median {np.median(prediction_error):.1%}, "
            f"mean {prediction_error.mean():.1%}"
        )
    print(f"The same term in {np.isclose(*powers).all(axis=1).sum()} regions")


if __name__ == "__main__":
    main()

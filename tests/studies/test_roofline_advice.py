"""The roofline's advice for synthetic kernels with counted instructions."""

import pytest

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner

ROOFS = pg.Roofs(
    (
        pg.Roof("memory", "DRAM", 10),
        pg.Roof("compute", "fp64", 100),
        pg.Roof("compute", "fp64", 10, None, "scalar"),
    )
)


@pytest.mark.parametrize(
    ("gflops", "intensity", "vector_share", "fma_share", "expected_advice"),
    [
        (9, 100, 0, 1, "Scalar code, so the scalar roof applies, and it is near that roof"),
        (2, 100, 0, 0, "Scalar code, so the scalar roof applies: vectorise"),
        (0.9, 0.1, 0, 0, "Near the DRAM roof"),
        (0.5, 0.1, 0, 0, "Below the DRAM roof"),
        (9, 100, 0.5, 0, "Only partly vectorised"),
        (40, 100, 1, 0, "Vectorised without FMA"),
        (9, 100, 1, 1, "Vectorised, but below the fp64 peak"),
        (0.1, 0.1, 1, 1, "Vectorised, but far below every roof"),
    ],
)
def test_advice_uses_the_instruction_mix(gflops, intensity, vector_share, fma_share, expected_advice):
    paths, flops = PathInterner(), gflops * 1e9
    work = {
        "flops": [flops],
        "flops (fp64)": [flops],
        "bytes (DRAM)": [flops / intensity],
        "vector flops": [flops * vector_share],
        "fma flops": [flops * fma_share],
    }
    rows = {"node": [paths.add_path(["kernel"])], "time": [1.0], **work}
    gf = build_frame(paths, rows, [{"source": "synthetic"}], map(pg.Metric, work))
    (row,) = pg.roofline(gf, ROOFS).table.to_dict("records")
    assert row["advice"].startswith(expected_advice) and row["vector_share"] == vector_share
    is_scalar_bound = expected_advice.startswith("Scalar")
    assert (row["roof"] == "fp64 scalar") == is_scalar_bound
    if is_scalar_bound:  # The scalar peak is 10 GFLOP/s, and the kernel takes 1 s.
        assert (row["utilization"], row["gain"]) == pytest.approx((gflops / 10, 1 - gflops / 10))

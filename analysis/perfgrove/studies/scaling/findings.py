"""The findings of a scaling study, and its notes on the models."""

from __future__ import annotations

import pandas as pd

from perfgrove.errors import format_list
from perfgrove.model.design.key_priority import is_subject_key
from perfgrove.model.design.values import format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.node_groups import format_group_suffix, format_node_name, format_node_names
from perfgrove.statistics import scaling_models
from perfgrove.studies.scaling.curves import Curves
from perfgrove.studies.scaling.kind import MAX_WEAK_SPEEDUP
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity

MAX_CITED_CURVES = 4
_MIN_BASELINE_SHARE = 0.1


def summarize_series(curves: Curves, roots: pd.DataFrame) -> list[str]:
    """Describe all curves in one sentence, if there are too many for a finding each."""
    roots = roots[roots["efficiency"].notna()]
    if len(roots) <= MAX_CITED_CURVES:
        return []
    best, worst = (roots.loc[index] for index in (roots["efficiency"].idxmax(), roots["efficiency"].idxmin()))
    best_text, worst_text = (
        f"{format_quantity(row['efficiency'], '%')} at {format_quantity(row['scale'])} {curves.over}"
        f"{format_group_suffix(curves.series, row['series'])}"
        for row in (best, worst)
    )
    return [
        f"At their largest scale, the {len(roots):,} scaling curves have a median efficiency of "
        f"{format_quantity(roots['efficiency'].median(), '%')}: from {worst_text} to {best_text}."
    ]


def summarize_subjects(curves: Curves, roots: pd.DataFrame, rows: pd.DataFrame) -> list[str]:
    """Give the highest speedup of each algorithm or application in a large strong scaling campaign.

    `rows` has the inclusive values of `roots` at every scale.
    """
    key = next(filter(is_subject_key, curves.series.label_keys), None)
    if key is None or curves.kind != "strong" or len(roots) <= MAX_CITED_CURVES:
        return []
    roots = roots.assign(subject=curves.series.table[key].array.take(roots["series"].to_numpy()))
    # In a short run, one disturbed baseline would pass for a high speedup.
    roots = roots[
        roots["baseline"] >= _MIN_BASELINE_SHARE * roots.groupby("subject")["baseline"].transform("max")
    ]
    rows = rows[rows["node"].isin(roots["node"]) & (rows["scale"] > rows["baseline_scale"])]
    rows = roots[["series", "node", "subject"]].merge(rows).dropna(subset="speedup")
    peaks = rows.sort_values("speedup", ascending=False, kind="stable").drop_duplicates("subject")
    texts = [
        f"{format_value(row['subject'])} {format_quantity(row['speedup'], 'x')} (from "
        f"{format_quantity(row['baseline_scale'])} to {format_quantity(row['scale'])} {curves.over})"
        for row in peaks.to_dict("records")
    ]
    return (
        [f"The highest speedup of each {key}, short runs aside: {format_list(texts, 6)}."]
        if len(texts) > 1
        else []
    )


def select_cited_series(curves: Curves, roots: pd.DataFrame) -> pd.Series:
    """Return the series that get a finding: the longest-running, of different algorithms if possible."""
    # The longest-running diagonals of a grid have the fewest points, so weak curves rank by their span.
    span = roots["scale"] / roots["baseline_scale"] if curves.kind == "weak" else 1
    roots = roots.assign(span=span).sort_values(["span", "baseline"], ascending=False, kind="stable")
    if key := next(filter(is_subject_key, curves.series.label_keys), None):
        subjects = pd.factorize(curves.series.table[key])[0][roots["series"]]
        if len(roots) > MAX_CITED_CURVES and len(set(subjects) - {-1}) > 1:
            roots = roots[(subjects >= 0) & ~pd.Index(subjects).duplicated()]
    return roots["series"].head(MAX_CITED_CURVES)


def build_findings(
    curves: Curves, roots: pd.DataFrame, limits: pd.DataFrame, models: pd.DataFrame, amdahl_fits: pd.DataFrame
) -> list[str]:
    gf, unit, findings = curves.gf, curves.metric.unit, []
    speedup_name = "speedup" if curves.kind == "strong" else "scaled speedup"
    models = models.set_index(["series", "node"])
    for root in roots.to_dict("records"):
        subject = format_node_name(gf, root["node"]) + (
            " with its children" if curves.metric.merge == "sum" else ""
        )
        findings.append(
            f"From {format_quantity(root['baseline_scale'])} to {format_quantity(root['scale'])} "
            f"{curves.over}, {subject}{format_group_suffix(curves.series, root['series'])} "
            f"keeps an efficiency of {format_quantity(root['efficiency'], '%')}, "
            f"a {speedup_name} of {format_quantity(root['speedup'], 'x')}."
        )
        if curves.kind == "weak" and root["efficiency"] > MAX_WEAK_SPEEDUP:
            findings[-1] += " That is too good for weak scaling."
        elif curves.kind == "strong":
            findings[-1] += _format_amdahl_fit(amdahl_fits[amdahl_fits["series"] == root["series"]])
        series_limits = limits[
            (limits["series"] == root["series"]) & (limits["exclusive_lost"] > 0.01 * root["time"])
        ]
        for row in series_limits.head(3 if len(roots) == 1 else 1).to_dict("records"):
            excess = format_quantity(row["exclusive_lost"], unit)
            name = format_node_name(gf, row["node"])
            if gf.nodes["depth"].any() and not root["node"] <= row["node"] < gf.subtree_ends[root["node"]]:
                name += f", which is not part of {format_node_name(gf, root['node'])},"
            finding = f"{name} takes {excess} more than ideal"
            conjunction = ", and"
            if gf.subtree_ends[row["node"]] > row["node"] + 1:
                finding += " outside its children"
                if curves.metric.scope == "inclusive":  # The model is of the inclusive time.
                    conjunction = ", and with them"
            elif row["exclusive"] < 0.99 * row["time"]:
                finding += " on the average rank"
            model = models.loc[row["series"], row["node"]]
            if model["fit"] != "poor" and model["trend"] in ("grows", "shrinks"):
                finding += f"{conjunction} {model['trend']} as {model['model']}"
            elif model["trend"] == "constant" and curves.kind == "strong":
                finding += f"{conjunction} stays constant"
            if len(roots) == 1:
                findings.append(f"{finding}.")
            else:  # On its own, the sentence would not say which curve it describes.
                findings[-1] += f" There, {finding}."
    return findings


def _format_amdahl_fit(fits: pd.DataFrame) -> str:
    """Return a sentence on the serial fraction if Amdahl's law fits, and otherwise an empty string."""
    fits = fits[fits["fit"].isin(("good", "few scales")) & (fits["serial_fraction"] > 0)]
    return "".join(
        f" By Amdahl's law {format_quantity(fraction, '%')} of it is serial, "
        f"which limits its speedup over a serial run to {format_quantity(1 / fraction, 'x')}."
        for fraction in fits["serial_fraction"]
    )


def build_model_notes(gf: GraphFrame, models: pd.DataFrame) -> list[Note]:
    notes, scale_count = [], models["scales"].max()
    min_count, reliable_count = scaling_models.MIN_SCALE_COUNT, scaling_models.RELIABLE_SCALE_COUNT
    if scale_count < min_count:
        text = f"No models: they need {min_count} scales, and {reliable_count} to be reliable."
        notes.append(Note("no-scaling-models", text))
    elif scale_count < reliable_count:
        text = f"The models are fitted to {scale_count} scales; they need {reliable_count} to be reliable."
        notes.append(Note("few-scales", text))
    if (is_poor := models["fit"] == "poor").any():
        text = (
            f"Poor fits, with a leave-one-out error over {scaling_models.MAX_GOOD_ERROR:.0%}, include "
            f"{format_node_names(gf, models['node'][is_poor])}."
        )
        notes.append(Note("poor-model-fit", text))
    return notes

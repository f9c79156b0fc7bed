"""The operations that four schemes of convolution need, and their roofs on a device."""

from abmspconv.runtime.model import CompiledModel
from abmspconv.runtime.report import Report, model_report

FDCONV_GAIN = 3.3
"""Assumed for every convolution larger than 1 x 1. docs/explore.md says why."""


def scheme_rows(model: CompiledModel) -> list[Report]:
    """For each weighted layer: each scheme's accumulates and multiplies in one batch."""
    rows = []
    for layer, row in zip(model.network.layers(), model_report(model)["layers"], strict=True):
        if layer.weighted:
            dense, sparse = row["dense_ops"] // 2, row["accumulates"]
            spectral = layer.operator == "Conv" and layer.kernel != (1, 1)
            transformed = round(dense / FDCONV_GAIN) if spectral else dense
            counts = {
                "SDConv": (dense, dense),
                "FDConv": (transformed, transformed),
                "SpConv": (sparse, sparse),
                "ABM-SpConv": (sparse, row["multiplies"]),
            }
            keys = ("accumulates", "multiplies")
            work = {name: dict(zip(keys, pair, strict=True)) for name, pair in counts.items()}
            rows.append({"name": layer.name, "schemes": work})
    return rows


def scheme_totals(rows: list[Report], multipliers: int, accumulators: int) -> Report:
    """Each scheme's totals, what ABM-SpConv saves, and its roof in dense operations a cycle.

    The other schemes need one of the device's `multipliers` for each product.
    """
    totals: Report = {}
    for row in rows:
        for name, work in row["schemes"].items():
            total = totals.setdefault(name, dict.fromkeys(work, 0))
            totals[name] = {key: total[key] + count for key, count in work.items()}
    for name, total in totals.items():
        own, adds = name == "ABM-SpConv", max(total["accumulates"], 1)
        saving = 1 - totals["ABM-SpConv"]["accumulates"] / (2 * adds)
        total["saving"] = None if own else saving
        gain = totals["SDConv"]["accumulates"] / adds
        total["roof"] = 2 * (accumulators if own else multipliers) * gain
    return totals

"""An exploration as people read it."""

from abmspconv_cli.tables import Report
from abmspconv_cli.terminal import say, table

_SHAPE = ("ncu", "nknl", "svec", "ng")
_AREA = {"luts": "LUTs", "flip_flops": "FFs", "multipliers": "mults", "brams": "BRAMs"}


def _cells(row: Report, figures: Report) -> list[object]:
    return [
        *(row["architecture"][key] for key in _SHAPE),
        *(figures[k] for k in (*_AREA, "cycles")),
    ]


def _show_verified(rows: list[Report]) -> None:
    say("Measured, by Yosys and on the RTL:")
    table(
        [*_SHAPE, *_AREA.values(), "cycles", "fits", "MHz", "seed"],
        (
            [*_cells(row, measured), "yes" if measured["fits"] else "no"]
            + [measured.get(key, "") for key in ("fmax_mhz", "seed")]
            for row, measured in ((row, row["measured"]) for row in rows)
        ),
        text=0,
    )


def _show_schemes(model: Report) -> None:
    totals = model["schemes"]
    rows = [*model["scheme_layers"], {"name": "total", "schemes": totals}]
    say(f"Millions of accumulates + multiplies in {model['name']}:")
    table(
        ["layer", *totals],
        [
            [row["name"]]
            + [
                f"{work['accumulates'] / 1e6:,.2f} + {work['multiplies'] / 1e6:,.2f}"
                for work in row["schemes"].values()
            ]
            for row in rows
        ]
        + [
            [
                "saved",
                *("" if t["saving"] is None else f"{t['saving']:.1%}" for t in totals.values()),
            ]
        ]
        + [["roof, a cycle", *(round(total["roof"]) for total in totals.values())]],
    )


def show(report: Report, schemes: bool) -> None:
    say(f"The Pareto front of {report['designs_tried']:,} designs, as predicted:")
    table(
        [*_SHAPE, *_AREA.values(), "cycles", "budget"],
        ([*_cells(row, row), f"{row['share']:.0%}"] for row in report["front"]),
        text=0,
    )
    if "verified" in report:
        say()
        _show_verified(report["verified"])
    for model in report["models"] if schemes else []:
        say()
        _show_schemes(model)
    say()
    say("Chosen: " + ", ".join(f"{key} {value}" for key, value in report["architecture"].items()))
    for model in report["models"]:
        say(f"{model['name']}: {model['cycles']:,} cycles predicted, at batch {report['batch']}")

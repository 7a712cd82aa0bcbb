"""The report's plots."""

import collections
import html
import math
from collections.abc import Iterable, Sequence

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from torch_ampdev.numerics.folding import Row
from torch_ampdev.numerics.report import Report
from torch_ampdev.numerics.statistics import Distribution

_ROW_HEIGHT = 17
# Each format's smallest subnormal and its largest value, as powers of two, and a colour.
_LIMITS = {
    "fp16": (-24, math.log2(65504), "#c2410c"),
    "e4m3": (-9, math.log2(448), "#15803d"),
    "e5m2": (-16, math.log2(57344), "#7e22ce"),
    "bf16": (-133, 128, "#475569"),
}
STYLE = {"template": "plotly_white", "margin": {"l": 10, "r": 10, "t": 50, "b": 45}}


def loss_scale(report: Report) -> go.Figure:
    points = report.loss_scale
    powers = [round(math.log2(point.scale)) for point in points if 0 < point.scale < math.inf]
    lowest, highest = min(powers, default=0), max(powers, default=0)
    ticks = range(lowest, highest + 1, (highest - lowest) // 6 + 1)
    skips = [point for point in points if point.skipped]
    line = go.Scatter(
        x=[*(point.step for point in points), report.steps],
        y=[*(point.scale for point in points), points[-1].scale],
        mode="lines",
        line={"shape": "hv", "color": "#1d4ed8"},
        name="loss scale",
    )
    marks = go.Scatter(
        x=[point.step for point in skips],
        y=[point.scale for point in skips],
        text=[f"{point.skipped} skipped" for point in skips],
        mode="markers",
        marker={"symbol": "x", "size": 8, "color": "#b91c1c"},
        name="skipped step",
    )
    return go.Figure([line, marks]).update_layout(
        STYLE,
        height=220,
        margin_t=10,
        xaxis_title="step",
        yaxis={
            "type": "log",
            "tickvals": [2.0**tick for tick in ticks],
            "ticktext": [f"2^{tick}" for tick in ticks],
        },
    )


def exponents(report: Report, rows: Sequence[Row]) -> go.Figure:
    """A row of each heat map is the histogram of its modules' values."""
    scales = [point.scale for point in report.loss_scale if 0 < point.scale < math.inf]
    shift = round(math.log2(scales[-1])) if scales else 0
    groups = [[report.modules[name] for name in row.members] for row in rows]
    panels = {
        "activations": [_histogram(module.activations for module in group) for group in groups],
        f"gradients times the last loss scale, 2^{shift}" if scales else "gradients": [
            _histogram((module.gradients for module in group), shift) for group in groups
        ],
    }
    seen = [exponent for panel in panels.values() for histogram in panel for exponent in histogram]
    columns = range(min([-28, *seen]), max([19, *seen]) + 1)
    # plotly reads tags in its labels.
    labels = [html.escape(row.label, quote=False) for row in rows]
    worst = [
        f"<br>worst: {html.escape(str(row.members[0]), quote=False)}" if row.members[1:] else ""
        for row in rows
    ]

    figure = make_subplots(
        1, 2, shared_yaxes=True, horizontal_spacing=0.04, subplot_titles=list(panels)
    )
    for panel, histograms in enumerate(panels.values(), 1):
        heat_map = go.Heatmap(
            z=[_percentages(histogram, columns) for histogram in histograms],
            text=[[note] * len(columns) for note in worst],
            x0=columns.start + 0.5,
            dx=1,
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{y}%{text}<br>about 2^%{x}: %{z}%<extra></extra>",
        )
        figure.add_trace(heat_map, 1, panel)
        for name, (lowest, highest, colour) in _LIMITS.items():
            limits = go.Scatter(
                x=[lowest, lowest, None, highest, highest],
                y=[-0.5, len(rows) - 0.5, None, -0.5, len(rows) - 0.5],
                mode="lines",
                line={"color": colour, "width": 1.5, "dash": "solid" if name == "fp16" else "dot"},
                name=f"{name}: 2^{lowest} to 2^{highest:.3g}",
                legendgroup=name,
                showlegend=panel == 1,
                hoverinfo="name",
            )
            figure.add_trace(limits, 1, panel)
    figure.update_xaxes(range=[columns.start, columns.stop], title="log2 of the magnitude")
    figure.update_yaxes(
        range=[len(labels) - 0.5, -0.5],
        tickvals=list(range(len(labels))),
        ticktext=labels,
        showgrid=False,
        zeroline=False,
    )
    return figure.update_layout(
        STYLE,
        height=170 + _ROW_HEIGHT * len(labels),
        margin_t=70,
        # Centred on the page, since long labels leave the plots too narrow for it.
        legend={"orientation": "h", "xref": "container", "x": 0.5, "xanchor": "center"}
        | {"yref": "container", "y": 1, "yanchor": "top"},
        coloraxis={
            "colorscale": [[0, "#dbeafe"], [1, "#172554"]],
            "cmin": 0,
            "cmax": 30,
            "colorbar": {"ticksuffix": "%", "thickness": 12},
        },
    )


def _histogram(parts: Iterable[Distribution], shift: int = 0) -> dict[int, float]:
    counts: dict[int, float] = collections.defaultdict(float)
    for part in parts:
        for exponent, count in part.exponents.items():
            counts[exponent + shift] += count
    return counts


def _percentages(histogram: dict[int, float], columns: range) -> list[float | None]:
    total = sum(histogram.values())
    return [round(100 * histogram[e] / total, 3) if e in histogram else None for e in columns]

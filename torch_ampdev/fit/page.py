"""The report as one HTML file that loads nothing, with a timeline of each device's memory."""

import itertools

import jinja2
import plotly.graph_objects as go
import plotly.offline

from torch_ampdev.fit.measurement import Measurement
from torch_ampdev.fit.report import Report, label
from torch_ampdev.numerics.charts import STYLE
from torch_ampdev.numerics.page import embed


def render(report: Report) -> str:
    loaders = [jinja2.PackageLoader(f"torch_ampdev.{name}", "") for name in ("fit", "numerics")]
    environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    return environment.get_template("page.html").render(
        headline=report.headline(),
        is_alarm=report.outcome != "fits",
        sections=report.sections(),
        plotly=plotly.offline.get_plotlyjs(),
        timelines={
            label(measured): embed(_timeline(measured), f"timeline-{number}")
            for number, measured in enumerate(report.measurements)
        },
    )


def _timeline(measured: Measurement) -> go.Figure:
    points, room = measured["timeline"], measured["total"] - measured["context"]
    unit, scale = ("GiB", 2**30) if measured["peak_reserved"] >= 2**30 else ("MiB", 2**20)
    figure = go.Figure()
    for name, colour, sizes in (
        ("reserved", "#94a3b8", [point["reserved"] for point in points]),
        ("allocated", "#1d4ed8", [point["allocated"] for point in points]),
    ):
        line = {"shape": "hv", "color": colour}
        heights = [size / scale for size in sizes]
        figure.add_scatter(y=heights, name=name, mode="lines", line=line, fill="tozeroy")
    # A line far above the peak would flatten the rest.
    if room < 4 * measured["peak_reserved"]:
        figure.add_hline(room / scale, line_color="#b91c1c", annotation_text="the card's room")
    by_step = itertools.groupby(enumerate(points), lambda item: item[1]["step"])
    starts = {f"step {step}": next(group)[0] for step, group in by_step}
    return figure.update_layout(
        STYLE,
        height=300,
        margin_t=10,
        yaxis_title=unit,
        xaxis={
            "title": "allocations and frees, in order",
            "tickvals": list(starts.values()),
            "ticktext": list(starts),
        },
    )

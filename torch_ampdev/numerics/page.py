"""The report as one HTML file that loads nothing."""

import html

import jinja2
import plotly.graph_objects as go
import plotly.offline

from torch_ampdev.numerics import charts, folding
from torch_ampdev.numerics.advice import LARGEST_FP16, NOTABLE_ZEROS
from torch_ampdev.numerics.report import Report

_MOST_ROWS = 50


def render(report: Report) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    headline, details = report.finding()
    rows = folding.fold(report)
    return environment.get_template("page.html").render(
        report=report,
        headline=headline,
        details=details,
        is_alarm=report.first_overflow or report.first_nan or report.scale_collapsed,
        plotly=plotly.offline.get_plotlyjs(),
        loss_scale=report.loss_scale and embed(charts.loss_scale(report), "loss-scale"),
        exponents=rows and embed(charts.exponents(report, rows[:_MOST_ROWS]), "exponents"),
        is_folded=len(rows) < len(report.modules),
        rows_left_out=max(len(rows) - _MOST_ROWS, 0),
        names=folding.worst_first(report),
        largest_fp16=LARGEST_FP16,
        notable_share=NOTABLE_ZEROS,
    )


def render_in_frame(report: Report) -> str:
    """For a notebook. The frame keeps the page's styles and scripts apart from the notebook's."""
    return (
        '<iframe title="Numerics report" sandbox="allow-scripts" '
        'style="width: 100%; height: 720px; border: 0; background: white" '
        f'srcdoc="{html.escape(render(report))}"></iframe>'
    )


def embed(figure: go.Figure, name: str) -> str:
    return figure.to_html(
        full_html=False,
        include_plotlyjs=False,
        div_id=name,
        default_height=figure.layout.height,
        config={"displayModeBar": False},
    )

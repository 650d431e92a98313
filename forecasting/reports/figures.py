"""Matplotlib figures in the reports' style, for a page or for a file."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO
from typing import Any

from markupsafe import Markup
from matplotlib import cycler, style  # type: ignore[attr-defined]
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under color blindness, with gray for black.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
GUIDE_COLOR = "#8793a1"  # For axes and reference lines.
MARKERS = "os^Dv<>PX*"
LEGEND_STYLE: Mapping[str, Any] = frozendict(loc="outside lower center", ncols=5)
IMAGE_DPI, PAGE_PIXELS_PER_INCH = 150, 110

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": GUIDE_COLOR,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "date.converter": "concise",
    "font.size": 9,
    "grid.color": "#e6eaee",
    "legend.frameon": False,
    "text.parse_math": False,  # A user's name with two dollar signs is not a formula.
}


_COLLECTED_FIGURES: ContextVar[list[Figure] | None] = ContextVar("figures", default=None)


class ReportFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        return serialize_figure(self)


@contextmanager
def collect_figures() -> Iterator[list[Figure]]:
    """Yield a list to which `embed_figure` appends its figures, in place of drawing them."""
    figures: list[Figure] = []
    with _COLLECTED_FIGURES.set(figures):
        yield figures


@contextmanager
def create_figure(width: float = 8, height: float = 3.5) -> Iterator[Figure]:
    """Yield an empty figure. The reports' style applies only inside the `with` block.

    Args:
        width: In inches.
        height: In inches.
    """
    with style.context(["default", _STYLE]):
        yield ReportFigure(figsize=(width, height), layout="constrained")


def get_model_style(index: int) -> dict[str, Any]:
    """Return the plot keywords of model number `index`. Markers distinguish it in grayscale."""
    marker = MARKERS[index % len(MARKERS)]
    return {"color": COLORS[index % len(COLORS)], "marker": marker, "markersize": 3}


def set_date_ticks(axes: Axes) -> None:
    """Label the x axis of `axes` with few enough dates for a narrow panel."""
    locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def serialize_figure(figure: Figure, file_format: str = "png") -> bytes:
    """Return `figure` as the content of a file whose `file_format` is png, svg or pdf."""
    buffer = BytesIO()
    with style.context(["default", _STYLE]):  # Matplotlib creates the ticks when it draws.
        figure.savefig(buffer, format=file_format, dpi=IMAGE_DPI)
    return buffer.getvalue()


def embed_figure(figure: Figure, caption: str) -> Markup:
    """Return `figure` as an HTML element with an inline PNG and the escaped `caption`."""
    if (figures := _COLLECTED_FIGURES.get()) is not None:
        figures.append(figure)
        return Markup()
    image = b64encode(serialize_figure(figure)).decode()
    return Markup(
        '<figure><img alt="{0}" width="{1:.0f}" src="data:image/png;base64,{2}">'
        "<figcaption>{0}</figcaption></figure>"
    ).format(caption, PAGE_PIXELS_PER_INCH * figure.get_figwidth(), image)

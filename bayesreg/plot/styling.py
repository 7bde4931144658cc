"""One look for every plot, applied for the length of a call."""

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import arviz as az
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text

from bayesreg.results.tables import printable
from bayesreg.threads import SharedSetting

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
INK, GREY = "#222222", "#8a8a8a"
_WIDE_SCRIPT_FONTS = (
    "Noto Sans CJK JP",
    "Malgun Gothic",
    "Microsoft YaHei",
    "Arial Unicode MS",
    "NanumGothic",
)


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _WIDE_SCRIPT_FONTS if name in installed)]


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    settings: Any = {
        "axes.prop_cycle": mpl.rcsetup.cycler(color=COLORS),
        **{
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.edgecolor": INK,
            "axes.axisbelow": True,
        },
        **{"axes.titlelocation": "left", "axes.titlesize": 10.5, "axes.formatter.useoffset": False},
        **{"figure.figsize": (6.8, 4.2), "figure.constrained_layout.use": True, "figure.dpi": 120},
        **{"font.family": _fonts(), "font.size": 10, "text.usetex": False, "text.parse_math": True},
        **{"figure.constrained_layout.w_pad": 0.08, "figure.constrained_layout.h_pad": 0.07},
        **{"legend.frameon": False, "legend.fontsize": 8.5, "lines.linewidth": 1.8},
    }
    arviz_defaults = {"data.sample_dims": ("chain", "draw"), "data.index_origin": 0, "plot.max_subplots": 40}
    with mpl.rc_context(settings), az.rc_context(arviz_defaults):
        yield


_STYLE = SharedSetting(_styled)


def style() -> contextlib.AbstractContextManager[None]:
    """The package's look, as a context, so that your own figures can match."""
    return _STYLE.held()


@contextlib.contextmanager
def canvas(ax: Axes | None, size: tuple[float, float] | None = None) -> Iterator[Axes]:
    """The given axes, or new ones, in our style."""
    with style():
        if ax is None:
            ax = plt.subplots(figsize=size)[1]
        yield ax
        for text in ax.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily(_fonts())


def plain(text: object, width: int = 60) -> str:
    """Users' text as a label: never mathematics, and never hidden from a legend."""
    shown = printable(str(text))
    shown = shown if len(shown) <= width else shown[: width - 1] + "…"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")


def on_axes(data: xr.Dataset, ax: Axes, **aesthetics: list[str]) -> Any:
    """A PlotCollection through which ArviZ draws on `ax`."""
    holders = {"figure": np.array(ax.figure, dtype=object), "plot": np.array(ax, dtype=object)}
    return az.PlotCollection(data, xr.DataTree(xr.Dataset(holders)), aes=aesthetics or None, backend="matplotlib")


def point_size(n: int) -> tuple[float, float]:
    """The area and the opacity of points, which shrink and fade as they multiply."""
    crowd = max(n, 30) / 30
    return max(20 / crowd**0.4, 1.5), max(0.85 / crowd**0.2, 0.15)


def scatter_points(ax: Axes, x: Any, y: Any, color: str = INK) -> None:
    size, alpha = point_size(len(x))
    ax.scatter(x, y, size, color, alpha=alpha, linewidths=0, rasterized=len(x) > 1000, zorder=3)

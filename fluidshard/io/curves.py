"""Pictures of spectra and PDFs."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fluidshard.io.drawing import new_panels
from fluidshard.io.statistics import PDF, Spectrum

_DEPTH = 1e-14  # of the peak; what lies below would flatten the rest, and is mostly round-off


def draw(result: Any, ax: Any, style: dict[str, Any]) -> Figure:
    """Several results may share `ax`. Its legend then tells them apart."""
    panel = new_panels(1, (5.0, 3.5))[0] if ax is None else ax
    caption, shared = f"$t$ = {result.time:.4g}", panel.has_data()
    name = result.field + (" by mass" if getattr(result, "weight", "") == "mass" else "")
    style = {"label": f"{name}, {caption}", **style}
    labels = (_spectrum if isinstance(result, Spectrum) else _pdf)(panel, result, style, ax is None)
    for axis, (own, general) in zip((panel.xaxis, panel.yaxis), labels, strict=True):
        axis.set_label_text(general if shared and axis.get_label_text() != own else own)
    panel.grid(True, alpha=0.25, linewidth=0.5)
    if len(panel.get_legend_handles_labels()[0]) > 1:
        panel.legend(frameon=False, fontsize="small")
    figure: Figure = panel.get_figure(root=True)
    if ax is None:
        panel.set_title(caption)
        if result.process:
            figure.savefig = lambda *_, **__: None  # type: ignore[method-assign]
    return figure


def _spectrum(panel: Any, result: Spectrum, style: dict[str, Any], alone: bool) -> Any:
    """The whole shells, without the uniform part."""
    shown = (result.k > 0) & (result.k <= max(result.nyquist * (1 + 1e-9), result.dk))
    k, floor = result.k[shown], _DEPTH * result.power[shown].max()

    def curve(power: np.ndarray, **style: Any) -> None:
        power = np.where(power[shown] > floor, power[shown], np.nan)
        gaps = np.isnan(np.pad(power, 1, constant_values=np.nan))
        if (lone := gaps[:-2] & gaps[2:] & ~gaps[1:-1]).any():  # which a line would not show
            style = {"marker": ".", "markevery": lone.tolist(), **style}
        panel.plot(k, power, **style)

    if alone and result.solenoidal is not None and result.compressive is not None:
        curve(result.power, **style | {"label": "total"})
        curve(result.solenoidal, label="solenoidal", linestyle="--", linewidth=1.1)
        curve(result.compressive, label="compressive", linestyle=":", linewidth=1.3)
    else:
        curve(result.power, **style)
    panel.update_datalim([(k[0], 1), (k[-1], 1)], updatey=False)
    panel.set_xscale("log")
    if floor > 0:
        panel.set_yscale("log")
    return [(r"wavenumber $k = 2\pi/\lambda$",) * 2, (f"spectrum of {result.label}", "spectrum")]


def _pdf(panel: Any, result: PDF, style: dict[str, Any], alone: bool) -> Any:
    steps = panel.stairs(result.density, result.edges, **{"linewidth": 1.3, **style})
    if alone:
        panel.stairs(
            result.density, result.edges, fill=True, color=steps.get_edgecolor(), alpha=0.15
        )
    panel.set_xscale("log" if result.log else "linear")
    if result.density.any():
        panel.set_yscale("log")
    ordinate = f"{result.weight}-weighted PDF" + ", per decade" * result.log
    return [(result.label, "value"), (ordinate, "PDF")]

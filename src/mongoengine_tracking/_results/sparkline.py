"""A series as a line of inline SVG."""

from collections.abc import Sequence

from .._time.periods import whole_number

_MARGIN = 2  # Keeps the stroke inside the picture.


class Svg(str):
    """Markup that Jinja and Django leave unescaped. It holds numbers only, never users' text."""

    def __html__(self) -> str:
        return self


def sparkline(values: Sequence[float | None], width: int, height: int) -> Svg:
    """Draw values from left to right, scaled to fill the height. `None` leaves a gap."""
    width = whole_number(width, "The width", least=2 * _MARGIN)
    height = whole_number(height, "The height", least=2 * _MARGIN)
    values = [None if value is None else float(value) for value in values]
    present = [value for value in values if value is not None]
    low, high = min(present, default=0), max(present, default=0)
    step = (width - 2 * _MARGIN) / max(len(values) - 1, 1)
    scale = (height - 2 * _MARGIN) / (high - low or 1)

    path = []
    for index, value in enumerate(values):
        if value is None:
            continue
        x = _MARGIN + index * step
        y = height - _MARGIN - (value - low) * scale
        if index > 0 and values[index - 1] is not None:
            path.append(f"L{x:.1f} {y:.1f}")
        else:  # Start a new line after a gap. `h0` makes a lone reading show as a dot.
            path.append(f"M{x:.1f} {y:.1f}h0")
    return Svg(
        f'<svg xmlns="http://www.w3.org/2000/svg" class="sparkline" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" role="img" '
        f'aria-label="Between {low:g} and {high:g}"><path d="{"".join(path)}" fill="none" '
        'stroke="currentColor" stroke-width="1.5" stroke-linecap="round" '
        'stroke-linejoin="round"/></svg>'
    )

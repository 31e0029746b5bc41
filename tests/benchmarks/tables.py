"""The benchmark's output, as the Markdown tables that docs/performance.md shows."""


class Section:
    """The tables under one heading of docs/performance.md."""

    def __init__(self, heading):
        self.heading = heading
        self.seconds = 0
        self.failures = []  # The rows of the running test that are worse than their floors.
        self._rows_by_header = {}

    def report(self, label, *figures, floor=None, goal=None, unit="", at_least=False):
        """Add a row of figures. A figure that is worse than `floor` fails the test when it ends.

        `goal` is only printed. A floor is one number for all of the figures, or a tuple with a
        number for each. Less is better, unless `at_least` is set.
        """
        row = {"Measure": label, "Figure": shown(figures, unit)}
        for column, bound in (("Floor", floor), ("Goal", goal)):
            row[column] = "" if bound is None else ("≥ " if at_least else "") + shown(bound, unit)
        self.tabulate(row)
        if floor is None:
            return
        floors = floor if isinstance(floor, tuple) else [floor] * len(figures)
        pairs = zip(figures, floors, strict=True)
        if any(figure < bound if at_least else figure > bound for figure, bound in pairs):
            self.failures.append(f"{label}: {row['Figure']}, and the floor is {row['Floor']}")

    def tabulate(self, row):
        """Add a row to the table whose columns are the row's keys."""
        cells = [cell if isinstance(cell, str) else shown(cell) for cell in row.values()]
        self._rows_by_header.setdefault(tuple(row), []).append(cells)

    def lines(self):
        yield f"## {self.heading} ({self.seconds:.0f} s)"
        for header, rows in self._rows_by_header.items():
            yield ""
            yield _line(header)
            yield "|---" * len(header) + "|"
            yield from map(_line, rows)


def shown(numbers, unit=""):
    """Return a number, or several, with about three digits. A small ratio becomes a fraction."""
    if not isinstance(numbers, list | tuple):
        numbers = [numbers]
    return f"{', '.join(_rounded(number, unit) for number in numbers)} {unit}".rstrip()


def _rounded(number, unit):
    if not unit and (0 < number <= 1 / 4 or number == 1 / 3):
        return f"1/{_rounded(1 / number, unit)}"
    return f"{number:,.0f}" if number >= 100 else f"{round(number, 2):.3g}"


def _line(cells):
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)

"""Markdown tables that are printed row by row, and the list of targets with their verdicts."""

import statistics
from collections.abc import Iterable

from contest import Contestant


def row(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def table(title: str, caption: str, *heads: str) -> None:
    print(f"\n## {title}\n\n{caption}\n")
    row(*heads)
    row("---", *["---:"] * (len(heads) - 1))


def figure(value: float | None, scale: float = 1) -> str:
    """With three digits, or all those before the point."""
    if value is None:
        return "failed"
    value *= scale
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2 if value >= 0.9995 else 3}f}"


def spread(values: list[float], scale: float = 1) -> str:
    """The median and the quartiles."""
    if len(values) < 2:
        return figure(values[0] if values else None, scale)
    low, median, high = (figure(value, scale) for value in statistics.quantiles(values, method="inclusive"))
    return f"{median} ({low}–{high})"


def ratio(above: float | None, below: float | None) -> float | None:
    return None if above is None or not below else above / below


def least(values: Iterable[float | None]) -> float | None:
    """None if any is: a contestant that failed might have been the best."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return min(known) if known and len(known) == len(listed) else None


def shown(value: float | None, unit: str) -> str:
    if value is None:
        return "unknown"
    return f"{value:.1%}" if unit == "%" else f"{value:.2f}{unit}" if unit else f"{value:g}"


class Verdicts:
    def __init__(self) -> None:
        self.targets: list[tuple[str, str, str, str]] = []
        self.failures: list[str] = []

    def add(self, text: str, goal: str, measure: str, met: bool | None) -> None:
        self.targets.append((text, goal, measure, "NOT MEASURED" if met is None else "met" if met else "MISSED"))

    def at_least(self, text: str, goal: float, value: float | None, unit: str = "×") -> None:
        self.add(text, f"≥ {shown(goal, unit)}", shown(value, unit), None if value is None else value >= goal)

    def at_most(self, text: str, goal: float, value: float | None, unit: str = "×") -> None:
        self.add(text, f"≤ {shown(goal, unit)}", shown(value, unit), None if value is None else value <= goal)

    def note_failures(self, contestants: Iterable[Contestant]) -> None:
        self.failures += [f"{each.label} on {each.job}: {each.failure}" for each in contestants if each.failure]

    def conclude(self, caption: str) -> bool:
        """Prints them all, and returns whether all is well."""
        met = sum(target[-1] == "met" for target in self.targets)
        if self.targets:
            table("Targets", f"{caption} {met} of {len(self.targets)} are met.", "Target", "Goal", "Measure", "Verdict")
        for target in self.targets:
            row(*target)
        for failure in self.failures:
            print(f"\nFailed: {failure}")
        return met == len(self.targets) and not self.failures

"""Times the page on large results. docs/report-page.md has the command and the figures."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sample_results as samples
from browser import Page, chromium
from rendering import render
from sample_results import Json

REPEATS = 5


def many(count: int, steps: int, failing: int = 0) -> Json:
    """No two cases have the same curves, since the page would draw those once."""
    cases = [
        samples.case(f"case{i}", steps, curves=samples.curves(steps, 1e-8 * (1 + i / 10), phase=i))
        for i in range(count)
    ]
    findings = [samples.finding("it differs", follows=0 if i else None) for i in range(100)]
    for one in cases[:failing]:
        one |= {"verdict": "fail", "findings": findings}
    return samples.result(cases, "fail" if failing else "pass")


RESULTS: dict[str, Callable[[], Json]] = {
    "7 cases of 10 steps": lambda: many(7, 10),
    "1,000 cases of 10 steps, 100 failing": lambda: many(1000, 10, 100),
    "1,000 cases of 100 steps": lambda: many(1000, 100),
    "1 case of 100,000 steps": lambda: many(1, 100_000),
    "7 cases of 100,000 steps": lambda: many(7, 100_000),
    "a plan of 16,384 ranks": lambda: samples.plan(16384),
    "5,000 mutants": lambda: samples.mutate(5000),
}


def seconds(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(page: Page, file: Path) -> str:
    """Both times run until the next frame but one, so neither can be under some 30 ms."""
    opening = statistics.median(seconds(lambda: page.open(file)) for _ in range(REPEATS))
    places = iter(range(REPEATS))
    hovering = statistics.median(
        seconds(lambda: page.hover(".chart", 0.3 + next(places) / 10)) for _ in range(REPEATS)
    )
    assert page.text("#tooltip")
    assert not page.complaints()
    return f"{file.stat().st_size / 1e6:.1f} MB | {opening:.2f} s | {1000 * hovering:.0f} ms"


def main() -> None:
    print("| Result | File | Opens in | Hover |\n| --- | --- | --- | --- |")
    with chromium() as page, tempfile.TemporaryDirectory() as folder:
        for name, make in RESULTS.items():
            print(f"| {name} | {measure(page, render(make(), Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()

"""Takes a picture of a report.html, as the README shows one."""

import argparse
import sys
from pathlib import Path

from browser import DESKTOP, chromium


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("png", type=Path)
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    parser.add_argument("--width", type=int, default=DESKTOP[0])
    parser.add_argument("--scale", type=float, default=1, help="2 is sharp on dense screens")
    parser.add_argument("--above", metavar="SELECTOR", help="end above this element, like .case")
    options = parser.parse_args()
    if not options.report.is_file():
        parser.error(f"{options.report} is not a file")

    with chromium() as page:
        page.open(options.report, size=(options.width, DESKTOP[1]), theme=options.theme)
        if page.complaints():
            sys.exit("\n".join(page.complaints()))
        selector, edge = (options.above, "top") if options.above else ("main", "bottom")
        edges = page.each(selector, f"it.getBoundingClientRect().{edge}")
        if not edges:
            sys.exit(f"the page has no {selector}")
        options.png.write_bytes(page.screenshot(int(edges[0]), options.scale))


if __name__ == "__main__":
    main()

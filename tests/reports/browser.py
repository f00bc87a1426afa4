"""Headless Chromium, driven through its DevTools pipe, which carries JSON messages ended by NUL."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

PATIENCE_SECONDS = 300
DESKTOP = (1200, 900)
PHONE = (375, 750)
KEY_CODES = {"Tab": 9, "Enter": 13}
# Figures are drawn once they have been laid out, which takes a frame.
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Browser:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self._to_browser = process.stdin
        self._from_browser = process.stdout.fileno()
        self._unread = bytearray()
        self._calls = 0
        self.events: list[dict[str, Any]] = []

    def _receive(self) -> dict[str, Any]:
        while (end := self._unread.find(0)) < 0:
            if not select.select([self._from_browser], [], [], PATIENCE_SECONDS)[0]:
                raise TimeoutError("Chromium does not answer")
            if not (received := os.read(self._from_browser, 1 << 20)):
                raise EOFError("Chromium has ended")
            self._unread += received
        message: dict[str, Any] = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, session: str | None = None, **params: Any) -> Any:
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params}
        addressed = message | {"sessionId": session} if session else message
        self._to_browser.write(json.dumps(addressed).encode() + b"\0")
        self._to_browser.flush()
        while (reply := self._receive()).get("id") != self._calls:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def wait_for(self, event: str) -> None:
        while not any(seen["method"] == event for seen in self.events):
            self._receive()


class Page:
    """One tab. What it has logged and requested is counted from the last `open`."""

    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self._address = ""
        target = browser.call("Target.createTarget", url="about:blank")
        self._session = browser.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method: str, **params: Any) -> Any:
        return self._browser.call(method, self._session, **params)

    def blank(self) -> None:
        """Leaves the page, since a file that is open is not read again for a new fragment."""
        self._browser.events.clear()
        self.call("Page.navigate", url="about:blank")
        self._browser.wait_for("Page.loadEventFired")

    def load(self, file: Path, fragment: str = "") -> None:
        self._address = file.resolve().as_uri()
        self._browser.events.clear()
        self.call("Page.navigate", url=self._address + fragment)
        self._browser.wait_for("Page.loadEventFired")

    def open(
        self, file: Path, fragment: str = "", size: tuple[int, int] = DESKTOP, theme: str = "light"
    ) -> None:
        self.resize(size)
        scheme = {"name": "prefers-color-scheme", "value": theme}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.blank()
        self.load(file, fragment)
        self.settle()

    def resize(self, size: tuple[int, int]) -> None:
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)

    def evaluate(self, expression: str) -> Any:
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{expression}: {reply['result'].get('description')}")
        return reply["result"].get("value")

    def settle(self) -> None:
        self.evaluate(TWO_FRAMES)

    def each(self, selector: str, expression: str) -> list[Any]:
        """`expression` for each matching element, which it calls `it`."""
        matching = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{matching}.map((it) => {expression})"))

    def texts(self, selector: str) -> list[str]:
        """The text of each matching element that is on show."""
        shown = self.each(selector, "it.checkVisibility() ? it.innerText ?? it.textContent : null")
        return [" ".join(text.split()) for text in shown if text is not None]

    def text(self, selector: str) -> str:
        return " ".join(self.texts(selector))

    def point_in(self, selector: str, across: float = 0.5, down: float = 0.5) -> dict[str, float]:
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = self.evaluate(f"{element}.getClientRects()[0].toJSON()")
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def _mouse(self, action: str, point: dict[str, float], button: str = "left") -> None:
        self.call("Input.dispatchMouseEvent", type=action, button=button, clickCount=1, **point)

    def hover(self, selector: str, across: float = 0.5, down: float = 0.5) -> None:
        self._mouse("mouseMoved", self.point_in(selector, across, down), "none")
        self.settle()

    def drag(self, selector: str, start: float, end: float) -> None:
        first, last = self.point_in(selector, start), self.point_in(selector, end)
        self._mouse("mousePressed", first)
        self._mouse("mouseMoved", last)
        self._mouse("mouseReleased", last)
        self.settle()

    def click(self, selector: str) -> None:
        self.drag(selector, 0.5, 0.5)

    def tap(self, selector: str, across: float = 0.5) -> None:
        point = self.point_in(selector, across)
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[point])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.settle()

    def press(self, *keys: str) -> None:
        for key in keys:
            code = KEY_CODES.get(key, 0)
            for action in ("keyDown", "keyUp"):
                self.call(
                    "Input.dispatchKeyEvent", type=action, key=key, windowsVirtualKeyCode=code
                )
        self.settle()

    def complaints(self) -> list[str]:
        """Uncaught exceptions, and all that the page or the browser wrote to the console."""
        kinds = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        return [json.dumps(e["params"]) for e in self._browser.events if e["method"] in kinds]

    def requests(self) -> list[str]:
        """Every address that the page asked for, other than its own."""
        addresses = [
            event["params"].get("request", event["params"])["url"]
            for event in self._browser.events
            if event["method"] in ("Network.requestWillBeSent", "Network.webSocketCreated")
        ]
        return [address for address in addresses if address not in (self._address, "data:,")]

    def screenshot(self, height: float, scale: float = 1) -> bytes:
        width = self.evaluate("innerWidth")
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": scale}
        reply = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(reply["data"])


@contextmanager
def chromium() -> Iterator[Page]:
    program = shutil.which("chromium-headless-shell")
    if not program:
        raise FileNotFoundError("chromium-headless-shell is not installed; ./dev test installs it")
    options = [
        "--remote-debugging-pipe",
        "--no-sandbox",  # which does not start as root, or in most containers
        "--disable-gpu",
        "--hide-scrollbars",
        "--font-render-hinting=none",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    # Chromium reads from descriptor 3 and writes to 4. It ends when they are closed.
    with_pipes = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
    environment = os.environ | {
        "DBUS_SESSION_BUS_ADDRESS": "disabled:",
        "DBUS_SYSTEM_BUS_ADDRESS": "disabled:",
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [*with_pipes, program, *options, f"--user-data-dir={profile}"]
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, env=environment) as run,
        ):
            try:
                yield Page(Browser(run))
            except (EOFError, BrokenPipeError) as error:
                log.seek(0)
                error.add_note(log.read().decode(errors="replace"))
                raise

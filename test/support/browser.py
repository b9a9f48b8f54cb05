"""A headless Chromium, driven through its DevTools protocol."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from websockets.sync.client import connect

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
TIMEOUT_S = 120.0
_FLAGS = (
    *("--headless", "--remote-debugging-port=0", "--no-first-run", "--disable-sync", "--disable-quic"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *("--use-angle=swiftshader", "--enable-unsafe-swiftshader"),  # WebGL without a GPU
)
# The innermost visible element with a text. A list's options come after its field.
_FIND = """(text, selector) => [...document.querySelectorAll(selector)].findLast(
    (element) => element.textContent === text && element.checkVisibility())"""
_FIELD = """(label) => document.getElementById(
    [...document.querySelectorAll("label")].find((element) => element.textContent === label)?.htmlFor)"""
# viser warns that there is no GPU, in a box that covers a corner of the page.
_STYLE = ".mantine-Notifications-root {display: none}"


class Browser:
    """One page in a browser of its own, as a context manager. `idle` is called while a method waits.

    The page is laid out for `size_px`, and drawn with `scale` times as many pixels along each side.
    """

    def __init__(self, url, size_px=(1280, 800), scale=1.0, idle=lambda: None):
        self._url, self.size_px, self._scale, self._idle = url, size_px, scale, idle
        self._ids, self._undo, self._session = itertools.count(1), contextlib.ExitStack(), {}
        self.requests, self.errors = [], []  # URLs, and uncaught exceptions or violations of the policy

    def __enter__(self):
        with self._undo:
            profile = Path(self._undo.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
            self._process = subprocess.Popen(
                [CHROMIUM, *_FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "LD_LIBRARY_PATH": "", "TMPDIR": str(profile)},
                start_new_session=True,
            )
            self._undo.callback(self._process.wait)
            self._undo.callback(self.send_signal, signal.SIGKILL)
            address = profile / "DevToolsActivePort"
            self.wait(lambda: address.exists() and len(address.read_text().split()) == 2)
            port, path = address.read_text().split()
            options = {"max_size": None, "max_queue": None, "ping_interval": None, "close_timeout": 0}
            self._socket = self._undo.enter_context(
                connect(f"ws://127.0.0.1:{port}{path}", proxy=None, open_timeout=TIMEOUT_S, **options)
            )
            self.open()
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def send_signal(self, number):
        """Kill, freeze or wake all processes of the browser."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def open(self):
        self._target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=self._target, flatten=True)
        for domain in ("Network", "Runtime", "Log", "Page"):
            self.call(f"{domain}.enable")
        width, height = self.size_px
        metrics = {"width": width, "height": height, "deviceScaleFactor": self._scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.call("Page.navigate", url=self._url)
        self.wait(lambda: self.evaluate("!!document.querySelector('canvas')"))
        self.evaluate(
            f"void (document.head.appendChild(document.createElement('style')).innerText = {_STYLE!r})"
        )

    def close_page(self):
        self._session = {}
        self.call("Target.closeTarget", targetId=self._target)

    def call(self, method, **parameters):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters, **self._session}))
        while (message := json.loads(self._socket.recv(TIMEOUT_S))).get("id") != number:
            self._note(message.get("method"), message.get("params"))
        assert "error" not in message, message
        return message["result"]

    def _note(self, event, details):
        if event == "Network.requestWillBeSent":
            self.requests.append(details["request"]["url"])
        elif event == "Runtime.exceptionThrown":
            self.errors.append(details["exceptionDetails"])
        elif event == "Log.entryAdded" and "Content Security Policy" in details["entry"]["text"]:
            self.errors.append(details["entry"]["text"])

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timed out; the page says: {self._session and self.text()}"
            self._idle()
            time.sleep(0.05)
        return result

    def text(self, selector="body"):
        return self.evaluate(f"document.querySelector({selector!r})?.innerText") or ""

    def wait_for_text(self, text):
        self.wait(lambda: text in self.text())

    def value(self, label):
        """What the drop-down list with this label shows."""
        return self.evaluate(f"({_FIELD})({label!r})?.value")

    def _click_element(self, expression):
        self.wait(lambda: self.evaluate(f"(e => !!e && !e.disabled && (e.click(), true))({expression})"))
        # Of the events within 50 ms, viser sends only the first and the last. No person clicks that fast.
        self.evaluate("new Promise((resolve) => setTimeout(resolve, 60))")

    def press(self, text):
        """Click the button or the check box with this text."""
        self._click_element(f"({_FIND})({text!r}, 'button, label')")

    def choose(self, label, option):
        """Choose from a drop-down list, as soon as it has the option."""
        options = f"document.getElementById(({_FIELD})({label!r}).getAttribute('aria-controls'))"
        self._click_element(f"({_FIELD})({label!r})")
        found = f"[...{options}?.querySelectorAll('[role=option]') ?? []]"
        self._click_element(f"{found}.find((element) => element.textContent === {option!r})")
        self.wait(lambda: self.value(label) == option)

    def mouse(self, kind, x_px, y_px, **more):
        self.call("Input.dispatchMouseEvent", type=kind, x=x_px, y=y_px, **more)

    def click_at(self, x_px, y_px):
        self.mouse("mouseMoved", x_px, y_px)
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, x_px, y_px, button="left", clickCount=1)

    def key(self, letter, is_down, is_repeat=False):
        kind = "keyDown" if is_down else "keyUp"
        key = {"code": f"Key{letter}", "key": letter.lower(), "autoRepeat": is_repeat}
        self.call("Input.dispatchKeyEvent", type=kind, **key)

    def screenshot(self):
        """The page as the bytes of a PNG file."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

"""Headless Chromium, driven through the WebDriver protocol. `chromium` and `chromedriver` must be on the PATH."""

import base64
import json
import os
import re
import shutil
import subprocess
import urllib.request

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    # Chromium does not start as root with its sandbox.
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
DESKTOP = (1100, 1000)
PHONE = (375, 667)
# WebDriver's codes for keys that are no letters.
TAB, ENTER, END, HOME, LEFT, UP, DOWN = "\ue004", "\ue007", "\ue010", "\ue011", "\ue012", "\ue013", "\ue015"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Browser:
    def __init__(self, add_cleanup):
        driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True)
        for step in (driver.stdout.close, driver.wait, driver.terminate):
            add_cleanup(step)
        port = next(found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line)))
        self.url = f"http://127.0.0.1:{port}/session"
        options = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": FLAGS},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self.url += "/" + self.call("", {"capabilities": {"alwaysMatch": options}})["sessionId"]
        add_cleanup(self.call, "", method="DELETE")

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        with DIRECT.open(urllib.request.Request(self.url + path, data, method=method), timeout=120) as response:
            return json.load(response)["value"]

    def emulate(self, command, **parameters):
        self.call("/goog/cdp/execute", {"cmd": f"Emulation.{command}", "params": parameters})

    def open(self, file, fragment="", scheme="light", size=DESKTOP):
        self.emulate("setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.emulate("setDeviceMetricsOverride", width=size[0], height=size[1], deviceScaleFactor=1, mobile=False)
        # An address that differs only in its fragment would not load the file again.
        self.call("/url", {"url": "about:blank"})
        self.call("/url", {"url": file.as_uri() + fragment})

    def settle(self):
        """The page follows a link in an event of its own."""
        self.call("/execute/async", {"script": "requestAnimationFrame(() => setTimeout(arguments[0]))", "args": []})

    def go(self, fragment):
        self.evaluate("location.hash = arguments[0]", fragment)
        self.settle()

    def back(self):
        self.call("/back", {})
        self.settle()

    def reload(self):
        self.call("/refresh", {})

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def text(self, selector):
        return " ".join(self.texts(selector))

    def attributes(self, selector, name):
        script = "[...document.querySelectorAll(arguments[0])].map((node) => node.getAttribute(arguments[1]))"
        return self.evaluate(script, selector, name)

    def element(self, selector):
        (name,) = self.call("/element", {"using": "css selector", "value": selector}).values()
        return f"/element/{name}"

    def click(self, selector):
        self.call(self.element(selector) + "/click", {})
        self.settle()

    def type(self, selector, text):
        """Replaces what the field holds."""
        self.evaluate("document.querySelector(arguments[0]).select?.()", selector)
        self.call(self.element(selector) + "/value", {"text": text})

    def press(self, *keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})
        self.settle()

    def has_focus(self, selector):
        return self.evaluate("document.activeElement.matches(arguments[0])", selector)

    def is_in_sight(self, selector):
        """Whether the element's middle is on the screen, and nothing clips or covers it."""
        script = """
            const node = document.querySelector(arguments[0]);
            const { x, y, width, height } = node.getBoundingClientRect();
            return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        """
        return self.call("/execute/sync", {"script": script, "args": [selector]})

    def complaints(self):
        """Errors of scripts, and anything that the page's policy blocked, since the last call."""
        return [entry["message"] for entry in self.call("/se/log", {"type": "browser"})]

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot"))

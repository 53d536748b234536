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
    "--window-size=1100,1100",
    # Chromium does not start as root with its sandbox.
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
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

    def open(self, file, scheme="light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("/goog/cdp/execute", {"cmd": "Emulation.setEmulatedMedia", "params": {"features": features}})
        self.call("/url", {"url": file.as_uri()})

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def element(self, selector):
        (name,) = self.call("/element", {"using": "css selector", "value": selector}).values()
        return f"/element/{name}"

    def click(self, selector):
        self.call(self.element(selector) + "/click", {})
        # The page follows a link in an event of its own.
        self.call("/execute/async", {"script": "requestAnimationFrame(() => setTimeout(arguments[0]))", "args": []})

    def type(self, selector, text):
        self.call(self.element(selector) + "/value", {"text": text})

    def complaints(self):
        """Errors of scripts, and anything that the page's policy blocked, since the last call."""
        return [entry["message"] for entry in self.call("/se/log", {"type": "browser"})]

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot"))

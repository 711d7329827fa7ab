"""Headless Chromium, which can reach nothing but 127.0.0.1."""

import contextlib
import os
import shutil
import tempfile

from processes import reserve_port
from selenium import webdriver

FLAGS = [
    "--headless=new", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--disable-default-apps", "--disable-extensions", "--disable-domain-reliability", "--no-pings",
    "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium(processes):
    """Gives a Selenium driver."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        user = []
        if os.geteuid() == 0:  # its sandbox does not run as root
            shutil.chown(home, "nobody")
            user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        # Given port 0, it picks one that is free on IPv6, and fails if IPv4 is using that one.
        with reserve_port() as reservation:
            port = reservation.getsockname()[1]
            server = processes.start(*user, "chromedriver", f"--port={port}", cwd=home,
                                     env={"HOME": home, "TMPDIR": home})
            server.wait_out("successfully on port")
        options = webdriver.ChromeOptions()
        options.ignore_local_proxy_environment_variables()
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in FLAGS:
            options.add_argument(flag)
        driver = webdriver.Remote(f"http://127.0.0.1:{port}", options=options)
        try:
            yield driver
        finally:
            driver.quit()


def emulate(driver, width, height, scheme):
    """Sets the screen's size, and the system's choice of "light" or "dark"."""
    driver.command_executor._commands["cdp"] = ("POST", "/session/$sessionId/goog/cdp/execute")
    driver.execute("cdp", {"cmd": "Emulation.setDeviceMetricsOverride", "params": {
        "width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}})
    driver.execute("cdp", {"cmd": "Emulation.setEmulatedMedia", "params": {
        "features": [{"name": "prefers-color-scheme", "value": scheme}]}})

"""Starts this computer's Chromium in a network namespace of its own, where it can contact nothing."""

import shlex
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from agentvm import files

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def sealed_browser(scratch):
    sealed = shlex.join(["bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/", CHROMIUM])
    files.write(scratch / "chromium", f'#!/bin/sh\nexec {sealed} "$@"\n', 0o755)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=scratch / "chromium", args=["--disable-gpu", "--disable-lcd-text"]
        )
        yield browser
        browser.close()

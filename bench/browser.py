"""The system's Chromium, driven by Playwright."""

import contextlib
import shutil
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    """Without one on the PATH, this is the one that `playwright install chromium` gets."""
    playwright = __import__("playwright.sync_api").sync_api  # `make lint` does not install it
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)

"""Takes the README's picture of the page. `make picture` runs this."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.page.browser import sealed_browser
from tests.support.page.night import add_night
from tests.support.page.store import Store

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, sealed_browser(scratch := Path(name)) as browser:
        add_night(store := Store(scratch))
        page = browser.new_page(viewport={"width": 1240, "height": 1180}, device_scale_factor=1.5)
        page.goto(store.page().as_uri())
        page.screenshot(path=scratch / "whole.png")
        subprocess.run(["pngquant", "--force", "--nofs", "--output", sys.argv[1], scratch / "whole.png"], check=True)

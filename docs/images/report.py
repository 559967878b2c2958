"""Take report.png, the top of the demo's report. Needs chromium on the PATH. Run: python docs/images/report.py"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import sjs_opt
from sjs_opt.demo import demo_pair

WIDTH = 1000

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    pair = demo_pair()
    report = sjs_opt.estimate(pair.source, pair.target, **pair.options).report(Path(folder, "report.html"))
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, device_scale_factor=1.5)
    page.goto(report.as_uri())
    height = page.locator("section").nth(1).evaluate("section => section.offsetTop") - 8
    page.screenshot(path=Path(__file__).with_suffix(".png"), clip={"x": 0, "y": 0, "width": WIDTH, "height": height})

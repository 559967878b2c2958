import os
import shutil

import pytest

import sjs_opt

MARKUP = "</text></svg><i id=x>$a^$</i>"
IMAGE = "<img src=x.png>"
LONG = "顧客" * 10 + "_a_very_long_name" * 8


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")
    assert chromium, "CI needs chromium on the PATH"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def odd_names(table):
    table = table.assign(x2=table["x2"].astype(str).replace({"v0": IMAGE, "v1": LONG}), rival=table["p_1"] ** 2)
    if "y" in table:
        table["y"] = table["y"].map({0: LONG, 1: MARKUP})
    return table.rename(columns={"x2": '"><b id=x>', "y": "<script>"})


@pytest.mark.parametrize("kind", ["report", "monitor"])
def test_the_page_fetches_nothing_and_users_text_stays_text(browser, pair, tmp_path, kind):
    options = {"proba": {LONG: "p_0", MARKUP: "p_1"}, "positive": MARKUP}
    if kind == "report":
        options |= {"segments": '"><b id=x>', "challengers": {IMAGE: "rival"}, "payoffs": {(MARKUP, LONG): -1}}
    estimator = sjs_opt.ShiftEstimator("<script>", **options).fit(odd_names(pair.source))
    target = odd_names(pair.target)
    if kind == "report":
        result = estimator.estimate(target)
    else:
        target["<u id=x>"] = [f"1 {IMAGE}$^$", f"2 {MARKUP}"] * (len(target) // 2)
        result = estimator.monitor(target, by="<u id=x>", alerts=f"prior:{MARKUP}>0.1")
    address = result.report(tmp_path / "page.html").as_uri()

    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))  # such as a blocked request
    page.goto(address)
    page.set_viewport_size({"width": 360, "height": 800})
    assert kind == "report" or page.locator("figure").first.bounding_box()["y"] < 600
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert (requests, complaints) == ([address], [])
    assert page.locator("script, img, i, u, #x").count() == 0
    assert MARKUP in page.inner_text("header")
    assert IMAGE in page.inner_text("footer")
    assert "$" in "".join(page.locator("svg text").all_text_contents())
    for width in (1200, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width

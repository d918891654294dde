"""The committed pages, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
PAGES = ["index", *(path.stem for path in sorted((ROOT / "notebooks").glob("*.ipynb")))]
BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_opens_offline_on_a_phone(browser, name):
    address, requests, complaints = (ROOT / "outputs" / f"{name}.html").as_uri(), [], []
    page = browser.new_context(viewport={"width": 390, "height": 800}, offline=True, bypass_csp=True).new_page()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address] and not complaints
    images = page.eval_on_selector_all("img", "all => all.map(image => [image.naturalWidth, image.alt])")
    assert len(images) >= 3
    for width, alt in images:
        assert width > 0 and any(source in alt for source in ("on the CPU", "recorded on", "run now on", "a diagram"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    links = page.eval_on_selector_all("nav a, article h2 a", "all => all.map(link => link.getAttribute('href'))")
    assert len(links) >= 5
    for link in links:
        assert page.locator(f"[id='{link[1:]}']").count() == 1 if link[0] == "#" else (ROOT / "outputs" / link).exists()

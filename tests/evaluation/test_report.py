"""The report in a real browser, with a hundred classes and names that try to be code."""

import os
import shutil

import pytest
from helpers import TINY, smooth
from PIL import Image

from recnn_pipelines import storage, train

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = [
    '"><img src=x onerror=document.title=1>',
    "=HYPERLINK(1)",
    "{{ 7 * 7 }}",
    "label",
    "long" * 40,
]


@pytest.fixture(scope="module")
def big_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("hundred")
    for number, name in enumerate(HOSTILE + [f"class {n}" for n in range(95)]):
        (root / "set" / name).mkdir(parents=True)
        for copy in range(3):
            Image.fromarray(smooth(3 * number + copy)).save(root / "set" / name / f"<b>{copy}.png")
    return train(root / "set", out=root / "run", **TINY | {"epochs": 1})


def test_names_stay_text_in_every_table(big_run):
    for name in ("split.csv", "predictions.csv"):
        text = (big_run.path / name).read_text()
        assert ",'=HYPERLINK(1)" in text and ",=" not in text
    assert {row["label"] for row in storage.read_csv(big_run.split_file)} >= set(HOSTILE)
    assert "class:label" in storage.read_csv(big_run.path / "predictions.csv")[0]


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="chromium is not installed")
@pytest.mark.parametrize("width", [360, 1280])
def test_page_in_a_browser(big_run, width):
    from playwright.sync_api import sync_playwright

    address, requests = (big_run.path / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("img").count() == 8 + 2 * 12 and page.locator("svg").count() == 7
        names = page.locator(".matrix tbody th").all_text_contents()
        assert len(names) == 100 and set(names) >= set(HOSTILE)
        assert page.locator("[onerror]").count() == 0

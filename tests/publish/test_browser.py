"""The report and the viewer, in headless Chromium."""

import io
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from support.commands import NERFCORE, SNAKEMAKE, lacking, run


@contextmanager
def opened(address, within):
    """Fails on any error in the console, and on any request that is not `within`."""
    if not (chromium := shutil.which("chromium")):
        lacking("needs `apt-get install chromium`")
    with sync_playwright() as playwright:
        software_gl = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=chromium, args=software_gl)
        page, faults = browser.new_page(viewport={"width": 800, "height": 500}), []
        page.set_default_timeout(120_000)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", faults.append)
        own = within, "data:", "blob:"
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(address)
        yield page
        assert not faults


def pixels(subject):
    return np.int16(Image.open(io.BytesIO(subject.screenshot())).convert("RGB"))


@pytest.mark.slow
def test_the_report_works_from_anywhere_on_disk(study, tmp_path):
    folder = shutil.copytree(study.report.parent, tmp_path / "sent to a colleague")
    with opened((folder / "index.html").as_uri(), folder.as_uri()) as page:
        expect(page.locator("h2")).to_contain_text("<b >vase")
        expect(page.locator("details", has_text="skipped")).to_contain_text("images/cut.png")
        frame = page.locator(".compare:visible")
        box, shots = frame.bounding_box(), []
        for share in (0.03, 0.97):
            frame.click(position={"x": share * box["width"], "y": 60})
            shots.append(pixels(frame))
        assert abs(shots[0] - shots[1])[40:, 40:-40].mean() > 2

        page.locator(".views:visible button").last.click()
        page.get_by_role("button", name=re.compile("^tiled")).click()
        expect(page.locator(".times:visible").first).to_contain_text("segment 1, rank 0")
        expect(frame.locator("img").first).to_have_attribute("src", re.compile("run-2/2-truth"))
        page.evaluate("for (const image of document.images) image.loading = 'eager'")
        page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
        page.wait_for_function("[...document.querySelectorAll('video')].every(v => v.duration > 5)")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tiled", "field"])
def test_the_viewer_draws_a_model_on_loopback(runs, name):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*NERFCORE, "view", runs(name).root, f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            address = next(
                re.search(r"http\S+\d", line)[0] for line in viewer.stdout if "Open" in line
            )
            listening = psutil.Process(viewer.pid).net_connections()
            assert {place.laddr.ip for place in listening} == {"127.0.0.1"}
            with opened(address, address) as page:
                page.get_by_text("Cameras", exact=True).first.wait_for()
                assert page.get_by_text("Segments", exact=True).count() >= (name == "tiled")
                deadline = time.monotonic() + 100
                # The page alone is grey, and the scene is not.
                while (np.ptp(pixels(page)[150:, :400], axis=2) > 20).mean() < 0.3:
                    assert time.monotonic() < deadline
        finally:
            viewer.kill()


@pytest.mark.slow
def test_snakemakes_own_report(study, tmp_path):
    options = ["--configfile", "my.yaml", "--report", tmp_path / "report.html"]
    run([*SNAKEMAKE, *options], cwd=study.root.parent)
    assert all(
        name in (tmp_path / "report.html").read_text() for name in ("results.csv", "plot.png")
    )

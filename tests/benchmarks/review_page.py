"""Frame times and edit latency of the review page, with 5,000 marks on a 48-megapixel photo.

python tests/benchmarks/review_page.py [SCREENSHOT.png]
"""

import json
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

from densecount.review.server import ReviewServer
from densecount.review.session import ReviewSession
from densecount.workflows.datasets import import_images
from densecount.workspace.settings import Workspace

SIZE, COLUMN_COUNT, ROW_COUNT = (8000, 6000), 100, 50
FRAME_COUNT = 100
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Reading a pixel makes the canvas rasterise the frame.
DRAW_FRAMES = """async ([statement, frameCount]) => {
  const { scene } = await import("./main.js");
  const steps = {
    pan: (sign) => scene.viewport.panBy(3 * sign, 0),
    zoom: (sign) => scene.viewport.zoomBy(1.01 ** sign),
    redraw: () => scene.invalidateMarks(),
  };
  for (let frame = 0; frame < frameCount; frame++) {
    steps[statement](frame % 20 < 10 ? 1 : -1);
    scene.drawFrame();
    scene.context.getImageData(0, 0, 1, 1);
  }
}"""


def write_dataset(directory):
    directory.mkdir()
    image = Image.effect_noise((500, 375), 20).resize(SIZE).convert("RGB")
    boxes = [(80 * column + 5, 120 * row + 25, 70, 70) for row in range(ROW_COUNT) for column in range(COLUMN_COUNT)]
    draw = ImageDraw.Draw(image)
    for x, y, width, height in boxes:
        draw.ellipse((x, y, x + width, y + height), "sienna", "black", 3)
    image.save(directory / "photo.jpg")
    labels = {
        "images": [{"id": 0, "file_name": "photo.jpg", "width": SIZE[0], "height": SIZE[1]}],
        "categories": [{"id": 1, "name": "disc"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": box} for box in boxes],
    }
    (directory / "annotations.json").write_text(json.dumps(labels))


def measure_page(page):
    """CPU time, which other processes do not inflate."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def read_cpu_seconds():
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

    for view, zoom_count in ("whole photo", 0), ("zoomed 2.25x", 2), ("zoomed 5x", 2):
        for _ in range(zoom_count):
            page.keyboard.press("+")
        page.wait_for_timeout(8000)  # for the tiles
        for step in "pan", "zoom", "redraw":
            start = read_cpu_seconds()
            page.evaluate(DRAW_FRAMES, [step, FRAME_COUNT])
            print(f"{view}, {step}: {1000 * (read_cpu_seconds() - start) / FRAME_COUNT:.1f} ms a frame", flush=True)
    durations = []
    for index in range(6):
        start = time.process_time(), read_cpu_seconds()
        page.mouse.click(400 + 60 * index, 400)
        expect(page.locator("#save-status")).to_have_text("Saved", timeout=60_000)
        durations.append((time.process_time() - start[0], read_cpu_seconds() - start[1]))
    print("an edit: {:.0f} ms in the server, {:.0f} ms in the page".format(*1000 * np.median(durations, 0)))


def launch_browser(playwright):
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


def main():
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        workspace = Workspace(Path(directory, "workspace"))
        write_dataset(Path(directory, "photos"))
        import_images(workspace, Path(directory, "photos"))
        server = ReviewServer(ReviewSession(workspace, []))
        threading.Thread(target=server.serve_requests).start()
        try:
            page = launch_browser(playwright).new_page(viewport={"width": 1440, "height": 900})
            page.goto(server.url)
            expect(page.locator("#count")).to_have_text("5,000", timeout=60_000)
            measure_page(page)
            if sys.argv[1:]:
                page.screenshot(path=sys.argv[1])
        finally:
            server.stop_serving()


if __name__ == "__main__":
    main()

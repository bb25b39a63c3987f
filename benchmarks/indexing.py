"""How indexing grows with the number of images: `python -m benchmarks.indexing`."""

import io
import json
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.stages import index
from pipeline.store import layout
from pipeline.store.stage import Stage


def seconds_to_index(count: int) -> float:
    encoded = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
    Image.fromarray(noise).save(encoded, "JPEG")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for number in range(count):
            path = Path("images", str(number % 10), f"{number}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encoded.getvalue() + str(number).encode())  # each with its own hash
        params = {"format_version": 1, "domains": {"a": "images"}, "data": {"max_unreadable": 0}}
        layout.PARAMS.write_text(json.dumps(params))
        started = time.perf_counter()
        index.run(Stage(), "domains", "a")
        return time.perf_counter() - started


if __name__ == "__main__":
    few, many = seconds_to_index(10_000), seconds_to_index(100_000)
    print(f"10,000 images: {few:.1f} s. 100,000 images: {many:.1f} s. Ratio: {many / few:.1f}.")

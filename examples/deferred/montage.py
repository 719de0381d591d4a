"""Tile every picture under /pfs, each above its name."""

import math
import os
from pathlib import Path

from PIL import Image, ImageDraw

WIDTH, HEIGHT, COLUMNS = 250, 205, 4

pfs = Path(os.environ.get("PFS_ROOT", "/pfs"))
files = sorted(path for path in pfs.rglob("*") if path.is_file())
sheet = Image.new("RGB", (COLUMNS * WIDTH, math.ceil(len(files) / COLUMNS) * HEIGHT), "white")
for place, file in enumerate(files):
    left, top = place % COLUMNS * WIDTH + 5, place // COLUMNS * HEIGHT + 5
    sheet.paste(Image.open(file), (left, top))
    ImageDraw.Draw(sheet).text((left, top + 183), str(file.relative_to(pfs)), fill="black")
sheet.save(pfs / "out" / "montage.png")
print(len(files), "pictures")

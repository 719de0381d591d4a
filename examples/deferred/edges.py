"""Outline the shapes in each picture under /pfs/images."""

import os
from pathlib import Path

from PIL import Image, ImageFilter

pfs = Path(os.environ.get("PFS_ROOT", "/pfs"))
for file in sorted(path for path in (pfs / "images").rglob("*") if path.is_file()):
    smooth = Image.open(file).convert("L").filter(ImageFilter.GaussianBlur(1))
    outline = smooth.filter(ImageFilter.FIND_EDGES).point(lambda strength: 255 * (strength > 8))
    outline.save(pfs / "out" / f"{file.stem}.png")

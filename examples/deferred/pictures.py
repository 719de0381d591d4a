"""Draw the example's pictures in the current folder, and the three lists that name them."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

LISTS = {"images.txt": [1], "images2.txt": [2, 3], "images3.txt": [4, 5]}


def draw(number: int) -> Image.Image:
    chance = random.Random(number)
    picture = Image.new("RGB", (240, 180), tuple(chance.randrange(190, 256) for _ in range(3)))
    pen = ImageDraw.Draw(picture)
    for _ in range(6):
        circle = chance.randrange(30, 210), chance.randrange(30, 150), chance.randrange(15, 45)
        colour = tuple(chance.randrange(170) for _ in range(3))
        pen.regular_polygon(circle, chance.choice([3, 4, 6, 40]), chance.randrange(90), fill=colour)
    return picture


for number in range(1, 14):
    draw(number).save(f"picture{number:02}.jpg", quality=95)
for name, numbers in LISTS.items():
    Path(name).write_text("".join(f"picture{number:02}.jpg\n" for number in numbers))

"""Draws docs/modalities.jpg from synthetic data: python docs/picture.py"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import bioml
from bioml.modalities.oct.phantom import Phantom

WIDTH, HEIGHT, GAP, TITLE = 220, 190, 8, 30


def samples(name: str) -> list[np.ndarray]:
    return [sample.pixels() for sample in bioml.load_samples(bioml.load_config(name))[:15]]


def pictures(name: str, image: np.ndarray) -> dict[str, np.ndarray]:
    model = bioml.fit(bioml.load_config(name, {"synthetic.subjects": 4}))
    return model.predict(image).pictures


hand, finger, ear = samples("palm/demo")[2], samples("vein/demo")[0], samples("ear/demo")[12]
palm, vein = pictures("palm/best", hand), pictures("vein/best", finger)
whorl = samples("fingerprint/demo")[4]
scan = np.stack([bscan for bscan, _ in Phantom(shape=(190, 190, 220)).bscans()])
glands = bioml.load("builtin:oct").predict(scan).pictures
columns = {
    "Palmprints": (palm["overlay"], palm["roi"]),
    "Finger veins": (vein["overlay"], vein["veins"]),
    "Ears": (ear, pictures("ear/demo", ear)["crop"]),
    "Fingerprint classes": (
        whorl,
        bioml.load("builtin:fingerprint").predict(whorl).pictures["overlay"],
    ),
    "Sweat glands in OCT": (glands["overlay"], glands["pores"]),
}
sheet = Image.new("RGB", (5 * (WIDTH + GAP) - GAP, TITLE + 2 * HEIGHT + GAP), "white")
for n, (title, pair) in enumerate(columns.items()):
    left = n * (WIDTH + GAP)
    ImageDraw.Draw(sheet).text((left + WIDTH / 2, 14), title, "black", anchor="mm", font_size=17)
    for row, picture in enumerate(pair):
        tile = ImageOps.pad(Image.fromarray(picture).convert("RGB"), (WIDTH, HEIGHT), color="#222")
        sheet.paste(tile, (left, TITLE + row * (HEIGHT + GAP)))
sheet.save(Path(__file__).with_name("modalities.jpg"), quality=88)

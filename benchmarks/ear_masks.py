"""Give a set of ear images tight boxes, by a detector, for `ear/paper_detector` to learn from.

    python -m benchmarks.ear_masks DETECTOR_RUN DATA OUT

It writes OUT/manifest.csv and its model-labelled masks. An image with no ear found is left out.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageDraw

import bioml
from bioml.data.manifests import write_manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    detector = bioml.load(args.detector)
    samples = bioml.load_samples(bioml.load_config("ear/paper", {"data": args.data}))
    args.out.mkdir(parents=True)
    marked = []
    for number, sample in enumerate(samples):
        pixels = sample.read_colour()
        boxes = detector.predict(pixels).tables["boxes"]
        if not len(boxes):
            continue
        x, y, width, height, _ = boxes[0]
        mask = Image.new("1", pixels.shape[1::-1])
        ImageDraw.Draw(mask).rectangle((x, y, x + width - 1, y + height - 1), fill=1)
        file = args.out / f"{number}.png"
        mask.save(file)
        marked.append(replace(sample, mask=file))
    write_manifest(args.out / "manifest.csv", marked, args.out)
    print(f"Found an ear in {len(marked)} of {len(samples)} images")


if __name__ == "__main__":
    main()

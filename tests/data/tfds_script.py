"""Builds and reads TFDS sets in a process of its own, which shows what they import."""

import io
import json
import sys

import tensorflow_datasets as tfds
from PIL import Image

import bioml
from bioml.api.inspection import inspect
from bioml.builders import prepare


class Theirs(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(names=["a", "b"])
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, _):
        return {"train": self._generate_examples(), "test": self._generate_examples()}

    def _generate_examples(self):
        for n in (0, 1):
            Image.new("L", (9, 8), n).save(file := io.BytesIO(), "PNG")
            yield n, {"image": io.BytesIO(file.getvalue()), "label": n}


def rows(config):
    return sorted((s.name, s.subject, s.split, s.label) for s in bioml.load_samples(config))


offline = tfds.download.DownloadConfig(try_download_gcs=False)
Theirs(file_format="array_record").download_and_prepare(download_config=offline)
theirs = bioml.load_samples(bioml.load_config("ear/paper", {"data": "tfds:theirs"}))
found = {"theirs": sorted([s.split, s.subject, int(s.pixels().max())] for s in theirs)}
for name, keys in json.loads(sys.argv[1]).items():
    config = bioml.load_config(name, keys)
    stored = prepare(config)
    same = rows(config) == rows(bioml.load_config(name, {"data": stored}))
    found[name] = [stored, inspect(stored)["sizes"], same]
    if name == "palm/best":
        model = bioml.fit(config)
        found["eers"] = [model.evaluate(data).metrics["eer_threshold"] for data in (None, stored)]
for name in ("vein", "ear"):
    source = tfds.data_source(
        f"bioml_{name}", download_and_prepare_kwargs={"download_config": offline}
    )
    found[name] = source["train"][0]["image"].shape
print(json.dumps(found | {"tensorflow": "tensorflow" in sys.modules}))

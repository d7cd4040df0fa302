"""The plug-ins of the models in `plugins-1`. Never edit them."""

import flax.linen as nn
import numpy as np

FEW = {"synthetic.subjects": 4, "synthetic.images": 2}


def slopes(roi):
    return np.diff(roi[::16, ::16], axis=0)


class Net(nn.Module):
    @nn.compact
    def __call__(self, images, training):
        return nn.BatchNorm(not training, momentum=0.5)(nn.Conv(2, (16, 16), 16)(images))

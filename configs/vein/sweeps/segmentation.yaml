# The paper's first table: DSC, TP and FP of its two masks, and of ours. DATA needs a mask column.
#   bioml sweep --config vein/sweeps/segmentation [--data DATA] --workdir runs/vein-segmentation
title: Finger masks
base: vein/paper
set:
  protocol.folds: 2
grid:
  finger.method: [sobel, edges, sr-ls]
plot: dice

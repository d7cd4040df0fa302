# The field's usual baselines and our recipe, on one protocol. A --plugin is one more row.
#   bioml sweep --config vein/sweeps/baselines --data DATA --workdir runs/vein-baselines
title: Finger vein baselines
set:  # the ROI of vein/best for all, also for the maximum curvature of vein/paper
  finger.method: edges
  finger.unroll: 69
grid:
  base: [vein/paper, vein/repeated_lines, vein/wide_lines, vein/principal_curvature, vein/best]
plot: eer

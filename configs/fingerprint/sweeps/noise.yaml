# FIC and TII under wrong labels. The paper's 0.5% would be 4 prints in 744: too few to count.
#   bioml sweep --config fingerprint/sweeps/noise --data DATA --workdir runs/fingerprint-noise
title: Wrong training labels
set:
  training.steps: 800  # a size for two CPU cores
  training.checkpoint_every: 200
  loss.label_noise: 0.05
grid:
  base: [fingerprint/paper, fingerprint/capsnet, fingerprint/matrix, fingerprint/residual]
plot: tii

# FIC and TII under wrong labels. The paper's 0.5% would be 5 prints in 930: too few to count.
#   bioml sweep --config fingerprint/sweeps/noise --data DATA --workdir runs/fingerprint-noise
title: Wrong labels
set:
  protocol.folds: 5
  loss.label_noise: 0.05
grid:
  base: [fingerprint/paper, fingerprint/capsnet, fingerprint/matrix, fingerprint/residual]
plot: tii

# The paper's second table: the EER of two features within its two masks, and ours.
#   bioml sweep --config vein/sweeps/verification --data DATA --workdir runs/vein-verification
title: Verification
base: vein/paper
set:
  protocol.pairs: all
grid:
  finger.method: [sobel, edges, sr-ls]
  features: [lbp, curvature]
plot: eer

# The paper's fourth experiment: error rates against the threshold, over all pairs of images.
#   bioml sweep --config palm/sweeps/thresholds --data DATA --workdir runs/palm-thresholds
title: Errors against the threshold
base: palm/paper
set:
  protocol.repeats: 1
  protocol.pairs: all
grid:
  protocol.enroll: [5]
plot: thresholds

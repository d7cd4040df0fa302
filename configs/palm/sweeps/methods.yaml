# The paper's third experiment: its method against four baselines, and ours.
#   bioml sweep --config palm/sweeps/methods --data DATA --workdir runs/palm-methods
title: Methods
set:
  protocol.repeats: 10
  protocol.enroll: 3
grid:
  base: [palm/pca, palm/gabor_pca, palm/gabor_lda, palm/lle, palm/paper, palm/best]

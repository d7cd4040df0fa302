# Attention capsules among the 150 strongest couplings: on all prints, and where CapsNet errs.
#   bioml sweep --config fingerprint/sweeps/couplings --data DATA --workdir runs/fingerprint-couplings
title: Share of attention capsules
base: fingerprint/paper
grid:
  protocol.against_capsnet: [false, true]
plot: attention_share

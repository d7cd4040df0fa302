# Caps-FingerNet against the paper's three rivals.
#   bioml sweep --config fingerprint/sweeps/rivals --data DATA --workdir runs/fingerprint-rivals
title: Caps-FingerNet and its rivals
set:
  protocol.folds: 5
grid:
  base: [fingerprint/paper, fingerprint/capsnet, fingerprint/matrix, fingerprint/residual]

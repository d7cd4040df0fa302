# The four networks on prints whose borders are noise, which attention to the middle should bear.
#   bioml sweep --config fingerprint/sweeps/borders --data DATA --workdir runs/fingerprint-borders
title: Noisy borders
grid:
  base: [fingerprint/paper, fingerprint/capsnet, fingerprint/matrix, fingerprint/residual]
  scan.noisy_border: [0, 0.25]

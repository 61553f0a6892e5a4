"""The ramp filter, and its windows."""

import numpy as np
from scipy import fft

from mvatools.core.grid import Array

_WINDOWS = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
}


class Ramp:
    """Filters views of `columns`, whose result is wanted for `margin` more at both ends."""

    def __init__(self, name: str, columns: int, margin: int, weights: Array) -> None:
        self.size = 2 * fft.next_fast_len(columns + margin, real=True)
        self._columns, self._weights = columns, weights.astype(np.float32)
        # Built in real space, since a sampled |frequency| loses the mean.
        lags = np.minimum(np.arange(self.size), self.size - np.arange(self.size))
        ramp = np.where(lags % 2 == 1, -1 / (np.pi * np.maximum(lags, 1)) ** 2, 0.25 * (lags == 0))
        self.response = fft.rfft(ramp).real * _WINDOWS[name](fft.rfftfreq(self.size))  # type: ignore[operator]
        # An object wider than the detector fades out past its ends, where a sudden 0 would ring.
        self._fade = (np.cos(np.linspace(0, np.pi / 2, columns // 4 + 2)[1:-1]) ** 2).astype(np.float32)

    def spectra(self, views: Array) -> Array:
        """Of one slice's weighted and padded views, not yet filtered."""
        columns, fade = self._columns, self._fade
        padded = np.zeros((len(views), self.size), np.float32)
        np.multiply(views, self._weights, out=padded[:, :columns])
        padded[:, columns : columns + len(fade)] = padded[:, columns - 1, None] * fade
        padded[:, self.size - len(fade) :] = padded[:, :1] * fade[::-1]
        return fft.rfft(padded)

    def filtered(self, views: Array, margin: int) -> Array:
        padded = fft.irfft(
            self.spectra(views) * self.response.astype(np.float32), self.size, overwrite_x=True
        )
        return np.concatenate([padded[:, -margin:], padded[:, : self._columns + margin]], axis=1)

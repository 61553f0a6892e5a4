"""Back-projection through the Fourier plane, at a cost of N^2 log N a slice.

Each view's spectrum is a ray of the image's. The rays are spread onto a finer grid by a small kernel, and the
kernel's own transform is divided out of the image. As the image is real, half of the plane is enough.
"""

import math

import numpy as np
from scipy import fft

from mvatools.core.grid import Array
from mvatools.kernels.jit import D1, F1, F2, f32, kernel, unsigned

_WIDTH, _OVERSAMPLING = 5, 1.5
_HIGHEST, _SOFTNESS = 0.75, 1.9  # cycles a column; and 2 would be linear interpolation
_PHASES = 2048
_MARGIN = _WIDTH


def _bell(distance: Array) -> Array:
    """The exponential of a semicircle (Barnett, Magland and af Klinteberg, 2019)."""
    sharpness = 0.97 * np.pi * _WIDTH * (1 - 0.5 / _OVERSAMPLING)
    return np.exp(sharpness * (np.sqrt(np.maximum(1 - (2 * distance / _WIDTH) ** 2, 0)) - 1))


class Gridder:
    """Makes slices (rows, columns) of pixels as wide as the detector's, centred on the axis."""

    def __init__(self, shape: tuple[int, int], radians: Array, centre: float, response: Array) -> None:
        period = 2 * (len(response) - 1)
        frequencies = np.arange(round(_HIGHEST * period)) / period
        self._shape, self._sizes = (
            shape,
            [2 * fft.next_fast_len(int(_OVERSAMPLING * each / 2) + _MARGIN, True) for each in shape],
        )
        self._steps = np.sin(radians) * self._sizes[0] / period, np.cos(radians) * self._sizes[1] / period
        # As under linear interpolation, the spectrum fades out past Nyquist; a cut there would ring.
        repeated = np.r_[response, response[-2::-1]][: len(frequencies)] * np.sinc(frequencies) ** _SOFTNESS
        gains = repeated * np.exp(2j * np.pi * frequencies * centre) / period
        gains[0] /= 2
        self._gains = gains.astype(np.complex64).view(np.float32)
        offsets = np.arange(_WIDTH) + 1 - _WIDTH / 2 - (np.arange(_PHASES)[:, None] + 0.5) / _PHASES
        self._taps = _bell(offsets).astype(np.float32)
        self._turns, scales = [], []
        fine = np.linspace(-_WIDTH / 2, _WIDTH / 2, 201)
        for count, size, lowest in zip(shape, self._sizes, (0, -self._sizes[1] // 2)):
            waves = np.arange(lowest - _MARGIN, size // 2 + _MARGIN + 1)
            self._turns.append(np.exp(-1j * np.pi * waves * (count - 1) / size).astype(np.complex64))
            places = (np.arange(count) - (count - 1) / 2) / size
            scales.append(1 / np.trapezoid(_bell(fine) * np.cos(2 * np.pi * places[:, None] * fine), fine))
        self._scales = np.outer(scales[0], scales[1] * (-1) ** np.arange(shape[1])).astype(np.float32)

    def __call__(self, spectra: Array) -> Array:
        (rows, columns), (height, width), edge = self._shape, self._sizes, _MARGIN
        plane = np.zeros((len(self._turns[0]), len(self._turns[1])), np.complex64)
        _spread(
            1,
            spectra.view(np.float32),
            self._gains,
            *self._steps,
            self._taps,
            rows % 2 == 0,
            columns % 2 == 0,
            plane.view(np.float32),
        )
        plane *= self._turns[1]
        plane[:, edge : 2 * edge + 1] += plane[:, edge + width :]
        plane[:, width : width + edge] += plane[:, :edge]
        lines = fft.ifft(plane[:, edge : edge + width], norm="forward")[:, :columns] * self._turns[0][:, None]
        half = lines[edge:-edge]
        half[1 : edge + 1] += lines[:edge][::-1].conj()
        half[-edge - 1 : -1] += lines[-edge:][::-1].conj()
        half[[0, -1]] *= 2
        return fft.irfft(half, height, axis=0, norm="forward")[:rows] * self._scales


@kernel
def _spread(
    start: int,
    stop: int,
    spectra: F2,
    gains: F1,
    down: D1,
    across: D1,
    taps: F2,
    even_rows: bool,
    even_columns: bool,
    plane: F2,
) -> None:
    """One unit. Complex numbers are pairs of floats. Points beyond the half plane are brought into it."""
    flat, table, width = plane.reshape(-1), taps.reshape(-1), plane.shape[1]
    height, half, last = len(plane) - 2 * _MARGIN - 1, width // 4 - _MARGIN, spectra.shape[1] // 2 - 1
    top = _MARGIN + 1 - _WIDTH / 2
    for view in range(len(spectra)):
        for k in range(len(gains) // 2):
            at = unsigned(2 * min(k, 2 * last - k))
            a, b = spectra[view, at], spectra[view, at + unsigned(1)] * (f32(1) if k <= last else f32(-1))
            c, d = gains[unsigned(2 * k)], gains[unsigned(2 * k + 1)]
            real, imaginary, y, x = a * c - b * d, a * d + b * c, down[view] * k, across[view] * k
            # A whole period changes the sign where the pixels lie at half steps.
            if abs(y) > height:
                y -= math.copysign(2 * height, y)
                real, imaginary = (-real, -imaginary) if even_rows else (real, imaginary)
            if abs(x) > half:
                x -= math.copysign(2 * half, x)
                real, imaginary = (-real, -imaginary) if even_columns else (real, imaginary)
            if y < 0:
                y, x, imaginary = -y, -x, -imaginary
            row, row_phase = divmod(unsigned(int((top + y) * _PHASES)), unsigned(_PHASES))
            column, phase = divmod(unsigned(int((top + half + x) * _PHASES)), unsigned(_PHASES))
            t, r = phase * unsigned(_WIDTH), row_phase * unsigned(_WIDTH)
            weights = (
                table[t],
                table[t + unsigned(1)],
                table[t + unsigned(2)],
                table[t + unsigned(3)],
                table[t + unsigned(4)],
            )
            for i in range(_WIDTH):
                at = (row + unsigned(i)) * unsigned(width) + unsigned(2) * column
                p, q = real * table[r + unsigned(i)], imaginary * table[r + unsigned(i)]
                for j in range(_WIDTH):
                    flat[at + unsigned(2 * j)] += p * weights[j]
                    flat[at + unsigned(2 * j + 1)] += q * weights[j]

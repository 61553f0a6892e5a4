"""Images whose slices are read or computed on request, so that they need not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Acquisition, Image
from mvatools.core.messages import track
from mvatools.core.threads import thread_count

_SLAB_VOXELS = 2**23


@dataclass(frozen=True, eq=False)
class Stack:
    """`read(first, stop)` gives those slices of the third axis, as an array (slices, second axis, first).

    Reading is quickest in rising order. `slab` is how many slices to take at once.
    """

    grid: Grid
    read: Callable[[int, int], Array] = field(repr=False)
    acquisition: Acquisition | None = None
    slab: int | None = None

    @classmethod
    def of(cls, image: "Image | Stack", role: str = "image") -> "Stack":
        if isinstance(image, Stack):
            return image
        image.require_single(role)
        slices = np.atleast_3d(image.data).T
        return cls(image.grid, lambda first, stop: slices[first:stop], image.acquisition)

    def __len__(self) -> int:
        return self.grid.shape3[2]

    @property
    def usual_slab(self) -> int:
        threads = thread_count()
        return max(_SLAB_VOXELS * len(self) // self.grid.size // threads, 1) * threads

    def slabs(self) -> Iterator[Array]:
        """All the slices, as float32."""
        size = self.slab or self.usual_slab
        for first in track(range(0, len(self), size), "Slices"):
            yield np.require(self.read(first, min(first + size, len(self))), np.float32, ["C", "W", "A"])

    def image(self) -> Image:
        check_memory(4 * self.grid.size, "The whole stack")
        slices, done = np.empty(self.grid.shape3[::-1], np.float32), 0
        for slab in self.slabs():
            slices[done : (done := done + len(slab))] = slab
        return Image(slices.T, self.grid, acquisition=self.acquisition)

    def part(self, slices: slice) -> "Stack":
        kept = range(len(self))[slices]
        if not kept or kept.step != 1 or (slices.stop or 0) > len(self):
            raise InputError(f"--slices must lie within its {len(self)} slices.")

        def cut(grid: Grid) -> Grid:
            box = (slice(0, grid.shape[0]), slice(0, grid.shape[1]), slice(kept.start, kept.stop))
            return replace(grid.cropped(box), spacing_known=grid.spacing_known)

        scan = self.acquisition
        return replace(
            self,
            grid=cut(self.grid),
            read=lambda first, stop: self.read(kept.start + first, kept.start + stop),
            acquisition=replace(scan, source=cut(scan.source)) if scan and scan.source else scan,
        )

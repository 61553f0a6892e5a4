"""Saying before the work starts that a command will not fit in memory."""

from mvatools.cli.arguments import Source
from mvatools.core.allowance import check_memory, shortfall
from mvatools.core.messages import warn

# Bytes for each voxel of the first input, on top of the inputs. The first figure is the least, for a small
# object in an empty field, and refuses; the second is usual for a head, and warns.
BYTES_PER_VOXEL = {
    "bias-correct": (3, 30),
    "brain-mask": (0, 25),
    "gac": (0, 60),
    "surface": (0, 50),
    "chanvese": (4, 45),
    "demons": (20, 80),
    "denoise": (4, 40),
    "eikonal": (0, 25),
    "elastic": (0, 80),
    "em-segment": (3, 20),
    "ffd": (20, 80),
    "fluid": (20, 80),
    "fuse": (0, 160),
    "lddmm": (0, 120),
    "rigid": (4, 25),
    "simulate mri": (4, 45),
    "tumour": (4, 20),
    "tumour-fit": (0, 100),
}
_OTHER_COMMANDS = (0, 12)


def check_fit(command: str, sources: list[Source]) -> None:
    first = sources[0].loaded if sources else None
    if first is None or not first.is_image:
        return
    least, usual = (each * first.image().grid.size for each in BYTES_PER_VOXEL.get(command, _OTHER_COMMANDS))
    check_memory(least, "This job")
    if problem := shortfall(usual):
        warn(f"A job of this size usually needs about {problem}.")

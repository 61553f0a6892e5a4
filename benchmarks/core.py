"""Two real pipelines."""

from harness import Bench, header, row

import mvatools as mva


def pipeline(bench: Bench) -> None:
    folder = bench.data / "brain/brainweb"
    bench.mva(f"denoise {folder}/2mm_t1.nii.gz -o clean.nii")
    bench.mva(f"em-segment clean.nii --mask {folder}/2mm_mask.nii.gz --contrast t1 -o tissue.nii")
    header("Case", "Result")
    row(
        "BrainWeb 2 mm, mean Dice",
        mva.compare(mva.read(folder / "2mm_truth.nii.gz"), mva.read("tissue.nii")).mean_dice,
    )
    row("tooth, axis", mva.fbp(mva.read(bench.data / "tomo/tooth.h5")).centre)

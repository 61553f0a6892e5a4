"""ANTs and greedy applying mva's files, and mva applying theirs, on oblique grids."""

import shutil
from pathlib import Path

import numpy as np
from harness import Bench, header, row
from scipy import ndimage
from scipy.spatial.transform import Rotation

import mvatools as mva


def _oblique_head(seed: int, degrees: list[float], order: str) -> mva.Image:
    scan = mva.reorient(mva.simulate_mri(mva.brain_phantom(spacing_mm=3, seed=seed).fractions).image, order)
    turn = np.eye(4)
    turn[:3, :3], turn[:3, 3] = (
        Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(),
        [20, -30, 10 + seed],
    )
    return mva.Image(scan.data, mva.Grid(scan.grid.shape, turn @ scan.grid.affine))


def exchange(bench: Bench) -> None:
    if not shutil.which("antsRegistration"):
        print("Skipped: ANTs' programs are not on the PATH.")
        return
    fixed = _oblique_head(1, [15, -20, 30], "LAS")
    mva.write("f.nii", fixed)
    mva.write("m.nii", _oblique_head(2, [20, -14, 37], "PSR"))
    head = ndimage.binary_erosion(ndimage.binary_fill_holes(fixed.data > 200), iterations=2)
    points = fixed.grid.to_world(np.argwhere(head)[::500] + 0.3)
    np.savetxt(
        "p.csv", np.c_[points * [-1, -1, 1], 0 * points[:, 0]], delimiter=",", header="x,y,z,t", comments=""
    )
    listed = "\n".join(" ".join(map(str, each)) for each in points)
    Path("p.vtk").write_text(
        f"# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS {len(points)} float\n{listed}\n"
    )

    bench.mva("rigid f.nii m.nii --dof 12 -o r.nii")
    bench.mva("transform convert r.tfm --to greedy -o r.mat")
    bench.mva("demons f.nii m.nii -o d.nii")
    bench.greedy("-a -dof 12 -m NCC 2x2x2 -n 30x10 -i f.nii m.nii -o g.mat")
    bench.greedy("-m NCC 2x2x2 -n 30x10 -it g.mat -i f.nii m.nii -o g.nii")
    stage = "-m MI[f.nii,m.nii,1,32] -c 20x10 -s 1x0 -f 2x1"
    bench.timed(*f"antsRegistration -d 3 -o a -t Affine[0.1] {stage} -t SyN[0.2,3,0] {stage}".split())

    header("Files", "Applied by", "Largest difference: image, of its range", "points, mm")
    for owner, tool, chain in (
        ("mva's linear", "ANTs", "r.tfm"),
        ("mva's warp", "ANTs", "d_warp.nii.gz"),
        ("ANTs' warp and affine", "ANTs", "a1Warp.nii.gz a0GenericAffine.mat"),
        ("mva's linear", "greedy", "r.mat"),
        ("mva's warp", "greedy", "d_warp.nii.gz"),
        ("greedy's warp and affine", "greedy", "g.nii g.mat"),
    ):
        flags = " ".join(f"-t {each}" for each in chain.split())
        bench.mva(f"apply m.nii {flags} --from greedy --like f.nii -o ours.nii")
        bench.mva(f"apply p.csv {flags} --from greedy --frame lps -o ours.csv")
        if tool == "ANTs":
            bench.timed(*f"antsApplyTransforms -d 3 -i m.nii -r f.nii {flags} -o theirs.nii".split())
            bench.timed(*f"antsApplyTransformsToPoints -d 3 -p 1 -i p.csv {flags} -o theirs.csv".split())
            moved = mva.read_points("theirs.csv", frame="lps").ras
        else:
            bench.greedy(f"-rf f.nii -rm m.nii theirs.nii -rs p.vtk theirs.vtk -r {chain}")
            numbers = Path("theirs.vtk").read_text().partition("POINTS")[2].split()[2 : 2 + points.size]
            moved = np.array(numbers, float).reshape(-1, 3)
        ours, theirs = mva.read("ours.nii").data, mva.read("theirs.nii").data
        gap = np.abs(mva.read_points("ours.csv", frame="lps").ras - moved).max()
        row(owner, tool, np.abs(ours - theirs)[head].max() / np.ptp(ours), gap)

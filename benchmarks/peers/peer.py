"""Each Python peer as a whole command: peer.py NAME ARGUMENT..."""

import sys


def save(values, like, path):
    import nibabel

    nibabel.save(nibabel.Nifti1Image(values, like.affine), path)


def load(path):
    import nibabel

    image = nibabel.load(path)
    return image, image.get_fdata(dtype="float32")


def greedy(*words):
    from picsl_greedy import Greedy3D

    Greedy3D().execute(" ".join(words))


def ants_rigid(fixed, moving, output, transform):
    import shutil

    import ants

    found = ants.registration(ants.image_read(fixed), ants.image_read(moving), "Rigid")
    ants.image_write(found["warpedmovout"], output)
    shutil.copy(found["fwdtransforms"][0], transform)


def joint_fusion(target, output, *atlases):
    """Within two voxels of any atlas's labels, which spares it the background."""
    import ants

    images, labels = ([ants.image_read(each.split(",")[side]) for each in atlases] for side in (0, 1))
    mask = ants.iMath(ants.threshold_image(sum(labels[1:], labels[0]).clone("float"), 0.5, 1e9), "MD", 2)
    # It reads label 0 as no vote, so the background gets a number.
    found = ants.joint_label_fusion(
        ants.image_read(target), mask, images, label_list=[each + 1 for each in labels]
    )
    ants.image_write(
        found["segmentation"].new_image_like((found["segmentation"].numpy() - 1).clip(0)), output
    )


def atropos(scan, mask, output, shrink):
    import ants

    brain = ants.image_read(mask)
    even = ants.n4_bias_field_correction(
        ants.image_read(scan),
        brain,
        shrink_factor=min(int(shrink), 4),
        convergence={"iters": [50, 50], "tol": 1e-7},
    )
    ants.image_write(
        ants.atropos(even, brain, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")["segmentation"], output
    )


def dipy(scan, sigma, method, output):
    from dipy.denoise.nlmeans import nlmeans

    image, values = load(scan)
    save(
        nlmeans(values, float(sigma), method=method, patch_radius=1, block_radius=2, rician=True),
        image,
        output,
    )


def _astra_projector(columns, views):
    import astra
    import numpy as np

    geometry = astra.create_proj_geom("parallel", 1.0, columns, np.linspace(0, np.pi, views, endpoint=False))
    return astra.OpTomo(astra.create_projector("linear", geometry, astra.create_vol_geom(columns, columns)))


def _reconstruct(method, values):
    import numpy as np

    columns, views, _ = values.shape
    if method == "astra":
        projector = _astra_projector(columns, views)
        return np.stack([projector.reconstruct("FBP", each.copy()).T for each in values.T], axis=2)
    from algotom.rec import reconstruction

    settings = {
        "angles": np.linspace(0, np.pi, views, endpoint=False),
        "filter_name": None,
        "apply_log": False,
    }
    stack = np.ascontiguousarray(values.transpose(1, 2, 0))
    stack = stack[:, 0] if stack.shape[1] == 1 else stack
    if method == "algotom":
        found = reconstruction.fbp_reconstruction(stack, (columns - 1) / 2, gpu=False, **settings)
    else:
        found = reconstruction.dfi_reconstruction(stack, (columns - 1) / 2, **settings)
    return found.reshape(columns, -1, columns).transpose(2, 0, 1)


def reconstruct(method, sinogram, output):
    image, values = load(sinogram)
    save(_reconstruct(method, values)[:, ::-1], image, output)


def _time(task):
    import timeit
    from pathlib import Path

    Path("seconds.txt").write_text(str(min(timeit.repeat(task, number=1, repeat=4))))


def time_algotom(sinogram):
    values = load(sinogram)[1]
    _time(lambda: _reconstruct("algotom", values))


def time_astra_mlem(sinogram):
    import numpy as np

    slices = np.ascontiguousarray(load(sinogram)[1].T)
    projector = _astra_projector(*slices.shape[:0:-1])
    sensitivity = projector.BP(np.ones_like(slices[0])) + 1e-6
    activity = np.ones_like(sensitivity)
    _time(
        lambda: [
            activity * projector.BP(each / (projector.FP(activity) + 1e-6)) / sensitivity for each in slices
        ]
    )


def morphological_chan_vese(scan, output):
    from skimage.segmentation import morphological_chan_vese

    image, values = load(scan)
    found = morphological_chan_vese(values, 35, smoothing=2) > 0
    save((found if values[found].mean() > values[~found].mean() else ~found).astype("uint8"), image, output)


def time_chan_vese(scan, truth):
    """The Dice and seconds of the best of several length penalties."""
    import time
    from pathlib import Path

    from skimage.segmentation import chan_vese

    values, wanted, runs = load(scan)[1], load(truth)[1] > 0, []
    for mu in (0.01, 0.02, 0.035, 0.05, 0.1, 0.25):
        start = time.perf_counter()
        found = chan_vese(values, mu=mu)
        seconds = time.perf_counter() - start
        runs.append(
            (
                max(2 * (each & wanted).sum() / (each.sum() + wanted.sum()) for each in (found, ~found)),
                seconds,
            )
        )
    Path("seconds.txt").write_text("{} {}".format(*max(runs)))


def numpy_tumour(tissue, start, days, diffusion, rho, output):
    """Explicit Euler on the brain's bounding box, three steps a day, on a 1 mm grid."""
    import numpy as np

    image, labels = load(tissue)
    box = tuple(slice(index.min() - 1, index.max() + 2) for index in np.nonzero(labels > 1))
    mobility = float(diffusion) * np.select([labels[box] == 3, labels[box] == 2], [1.0, 0.1])
    pairs = [(np.moveaxis(mobility, axis, 0)[1:], np.moveaxis(mobility, axis, 0)[:-1]) for axis in range(3)]
    faces = [(a + b) / 2 * (a * b > 0) for a, b in pairs]
    whole = load(start)[1]
    density = whole[box].astype(float)
    for _ in range(3 * int(days)):
        change = float(rho) * density * (1 - density)
        for axis, face in enumerate(faces):
            flow = face * np.diff(np.moveaxis(density, axis, 0), axis=0)
            np.moveaxis(change, axis, 0)[:-1] += flow
            np.moveaxis(change, axis, 0)[1:] -= flow
        density += change / 3
    whole[box] = density
    save(whole, image, output)


def scikit_fmm(mask, i, j, k, output):
    """Second-order distances from a voxel, on the mask's bounding box. The call's own time is kept too."""
    import time
    from pathlib import Path

    import numpy as np
    import skfmm

    image, inside = load(mask)
    start = time.perf_counter()
    box = tuple(slice(index.min(), index.max() + 1) for index in np.nonzero(inside))
    level = np.ones(inside.shape)
    level[int(i), int(j), int(k)] = 0
    masked = np.ma.MaskedArray(np.ascontiguousarray(level[box]), np.ascontiguousarray(inside[box] == 0))
    times = np.full(inside.shape, np.nan, np.float32)
    times[box] = np.ma.filled(skfmm.distance(masked, dx=image.header.get_zooms()), np.nan)
    Path("seconds.txt").write_text(str(time.perf_counter() - start))
    save(times, image, output)


def dipy_tensor(dwi, bvals, bvecs, mask, tensors, fa):
    from dipy.core.gradients import gradient_table
    from dipy.io import read_bvals_bvecs
    from dipy.reconst.dti import TensorModel

    image, signals = load(dwi)
    b, directions = read_bvals_bvecs(bvals, bvecs)
    fit = TensorModel(gradient_table(b, bvecs=directions)).fit(signals, mask=load(mask)[1] > 0)
    save(fit.lower_triangular().astype("float32"), image, tensors)
    save(fit.fa.astype("float32"), image, fa)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

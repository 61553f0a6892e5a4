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


def algotom(sinogram, output):
    import numpy as np
    from algotom.rec.reconstruction import fbp_reconstruction

    image, values = load(sinogram)
    angles = np.linspace(0, np.pi, values.shape[1], endpoint=False)
    settings = {"angles": angles, "filter_name": None, "apply_log": False, "gpu": False}
    found = fbp_reconstruction(
        np.ascontiguousarray(values.transpose(1, 2, 0)), (len(values) - 1) / 2, **settings
    )
    save(found.transpose(2, 0, 1)[:, ::-1], image, output)


def morphological_chan_vese(scan, output):
    from skimage.segmentation import morphological_chan_vese

    image, values = load(scan)
    found = morphological_chan_vese(values, 35, smoothing=2) > 0
    save((found if values[found].mean() > values[~found].mean() else ~found).astype("uint8"), image, output)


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


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

import os
from dataclasses import replace

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

import mvatools as mva


def image(data, spacing=1.0):
    return mva.Image(data, mva.Grid.centred(np.shape(data)[:3], spacing))


def dice(first, second):
    first, second = np.asarray(first, bool), np.asarray(second, bool)
    return 2 * np.count_nonzero(first & second) / (first.sum() + second.sum())


def pose(degrees, shift=(0, 0, 0), scale=1.0):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale
    matrix[:3, 3] = shift
    return matrix


def moved(source, matrix):
    """The same voxels under another header, rounded as NIfTI rounds it."""
    return replace(source, grid=mva.Grid(source.grid.shape, (matrix @ source.grid.affine).astype(np.float32)))


def world_points(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape3), 0, -1))


def smooth_warp(grid, amplitude_mm, sigma_voxels=6, seed=0):
    noise = np.random.default_rng(seed).normal(size=(*grid.shape3, 3))
    field = gaussian_filter(noise, (sigma_voxels,) * 3 + (0,), mode="wrap") * grid.extended
    return mva.Warp(field * amplitude_mm / field.std(), grid)


def files_here():
    return sorted(os.listdir())


def write_series(folder, stored, *, cosines=(1, 0, 0, 0, 1, 0), origins=None, tags=lambda index: {}):
    """A DICOM file for each (row, column) plane of `stored`, named against their order."""
    os.makedirs(folder, exist_ok=True)
    series, normal = generate_uid(), np.cross(cosines[:3], cosines[3:])
    for index, plane in enumerate(stored):
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.SeriesInstanceUID, file.InstanceNumber = MRImageStorage, series, 99 - index
        file.set_pixel_data(plane.astype(np.uint16), "MONOCHROME2", 16)
        origin = np.array([10, -20, 30]) + 3 * index * normal if origins is None else origins[index]
        file.ImagePositionPatient = [round(float(each), 5) for each in origin]
        file.ImageOrientationPatient = [round(float(each), 8) for each in cosines]
        file.PixelSpacing = [2, 0.5]
        file.update(tags(index))
        file.save_as(f"{folder}/{series[-6:]}_{99 - index}", enforce_file_format=True)


def ellipse_integrals(ellipses, t, theta):
    """Along the lines x cos(theta) + y sin(theta) = t, in closed form."""
    total = 0
    for value, a, b, x, y, tilt in ellipses:
        reach = (a * np.cos(theta - np.radians(tilt))) ** 2 + (b * np.sin(theta - np.radians(tilt))) ** 2
        offset = t - x * np.cos(theta) - y * np.sin(theta)
        total = total + 2 * value * a * b * np.sqrt(np.maximum(reach - offset**2, 0)) / reach
    return total

"""Files as scanners and other programs write them. mva's own code has no part in making them."""

import gzip
import math
import struct
from pathlib import Path

import h5py
import nibabel
import numpy as np
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.io import netcdf_file

LPS = np.diag([-1.0, -1, 1, 1])
AXIAL = LPS @ np.array([[0.5, 0, 0, 10], [0, 2, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])
SPACES = ("xspace", "yspace", "zspace")


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def decimals(values):
    return [round(float(each), 7) for each in values]


def plane_tags(affine, height):
    """Where slice `height` of a RAS affine lies, in DICOM's terms."""
    axes = (LPS @ affine)[:3]
    sizes = np.linalg.norm(axes[:, :2], axis=0)
    return {
        "ImagePositionPatient": decimals(axes @ [0, 0, height, 1]),
        "ImageOrientationPatient": decimals((axes[:, :2] / sizes).T.ravel()),
        "PixelSpacing": decimals(sizes[::-1]),
    }


def instance(pixels, name, **tags):
    """A file of (row, column) or (frame, row, column) pixels."""
    file = item(SOPClassUID=uid.MRImageStorage, Modality="MR", SeriesNumber=1, InstanceNumber=1)
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 8 * pixels.itemsize)
    file.StudyInstanceUID, file.FrameOfReferenceUID = "1.2.3", "1.2.4"
    file.SeriesInstanceUID = f"1.2.5.{tags.get('SeriesNumber', 1)}"
    file.SOPInstanceUID = uid.generate_uid(entropy_srcs=[str(name), str(tags)])
    file.update(tags)
    return file


def slices(data, affine=AXIAL, heights=None, each=lambda index, volume: {}, **tags):
    """A dataset for each slice of (column, row, slice[, volume]) data."""
    data = data.reshape(*data.shape[:3], -1)
    found = []
    for volume, index in np.ndindex(data.shape[3], data.shape[2]):
        placed = plane_tags(affine, index if heights is None else heights[index])
        own = {"InstanceNumber": len(found) + 1} | placed | tags | each(index, volume)
        found.append(instance(data[:, :, index, volume].T, len(found), **own))
    return found


def save(folder, files, name="IM{:04}"):
    """Named in a shuffled order."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for file, number in zip(files, np.random.default_rng(0).permutation(len(files))):
        file.save_as(Path(folder, name.format(number)), enforce_file_format=True)


def enhanced(data, affine=AXIAL, groups=lambda index, volume: {}, **tags):
    """One file with its frames shuffled, and a slope of index + 1 for each."""
    data = data.reshape(*data.shape[:3], -1)
    order = np.random.default_rng(1).permutation(list(np.ndindex(data.shape[2:]))).tolist()
    shared = plane_tags(affine, 0)
    frames = [
        item(
            PlanePositionSequence=[
                item(ImagePositionPatient=plane_tags(affine, index)["ImagePositionPatient"])
            ],
            FrameContentSequence=[item(TemporalPositionIndex=volume + 1)],
            PixelValueTransformationSequence=[item(RescaleSlope=index + 1, RescaleIntercept=0)],
            **groups(index, volume),
        )
        for index, volume in order
    ]
    common = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=shared["ImageOrientationPatient"])],
        PixelMeasuresSequence=[item(PixelSpacing=shared["PixelSpacing"], SliceThickness=1)],
        MRTimingAndRelatedParametersSequence=[item(RepetitionTime=1500)],
    )
    return instance(
        np.stack([data[:, :, index, volume].T for index, volume in order]),
        "enhanced",
        SOPClassUID=uid.EnhancedMRImageStorage,
        PerFrameFunctionalGroupsSequence=frames,
        SharedFunctionalGroupsSequence=[common],
        **tags,
    )


def csa(**entries):
    """Siemens' SV10 header."""
    content = b"SV10\4\3\2\1" + struct.pack("<II", len(entries), 77)
    for name, values in entries.items():
        kind = b"IS" if isinstance(values[0], int) else b"FD"
        content += struct.pack("<64si4siii", name.encode(), len(values), kind, 0, len(values), 77)
        for text in (f"{value}\0".encode() for value in values):
            content += struct.pack("<4i", len(text), len(text), 77, len(text)) + text + bytes(-len(text) % 4)
    return content


def mosaics(data, affine=AXIAL, **entries):
    """A Siemens mosaic for each volume."""
    columns, rows, count, volumes = data.shape
    side, step = math.ceil(math.sqrt(count)), (LPS @ affine)[:3, 2]
    whole = affine.copy()
    whole[:, 3] = affine @ [-(side - 1) * columns / 2, -(side - 1) * rows / 2, 0, 1]
    found = []
    for volume in range(volumes):
        tiles = np.zeros((side * side, rows, columns), data.dtype)
        tiles[:count] = data[..., volume].T
        file = instance(
            np.block([list(row) for row in tiles.reshape(side, side, rows, columns)]),
            volume,
            ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
            Manufacturer="SIEMENS",
            AcquisitionNumber=volume + 1,
            SpacingBetweenSlices=round(np.linalg.norm(step), 6),
            SliceThickness=1,
            RepetitionTime=2000,
            InPlanePhaseEncodingDirection="COL",
            **plane_tags(whole, 0),
        )
        normal = (step / np.linalg.norm(step)).tolist()
        header = csa(NumberOfImagesInMosaic=[count], SliceNormalVector=normal, **entries)
        file.private_block(0x0029, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
        file.private_block(0x0019, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", count)
        found.append(file)
    return found


def with_itk(path, data, affine=AXIAL, compress=False):
    picture, axes = sitk.GetImageFromArray(data.T, isVector=False), (LPS @ affine)[:3]
    sizes, count = np.linalg.norm(axes[:, :3], axis=0), data.ndim
    direction = np.eye(4)
    direction[:3, :3] = axes[:, :3] / sizes
    picture.SetSpacing([*sizes, 1][:count])
    picture.SetOrigin([*axes[:, 3], 0][:count])
    picture.SetDirection(direction[:count, :count].ravel().tolist())
    sitk.WriteImage(picture, str(path), compress)


def with_nibabel(path, data, affine=AXIAL, kind=nibabel.Nifti1Image):
    nibabel.save(kind(data, affine), path)


def minc(path, data, affine=AXIAL, version=1, real_range=None):
    """Bytes or shorts. `real_range` is image-min and image-max, for all slices or for each."""
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    cosines = affine[:3, :3] / sizes
    worlds = np.abs(cosines).argmax(axis=0)
    signs = np.sign(cosines[worlds, range(3)])
    starts = np.linalg.solve(cosines * signs, affine[:3, 3])
    axes = {
        SPACES[worlds[axis]]: {
            "step": sizes[axis] * signs[axis],
            "start": starts[axis],
            "direction_cosines": cosines[:, axis] * signs[axis],
        }
        for axis in (2, 1, 0)
    }
    valid = np.array([0.0, 255 if data.itemsize == 1 else 4095])
    ends = dict(zip(("image-min", "image-max"), np.array(valid if real_range is None else real_range, float)))
    if version == 2:
        with h5py.File(path, "w") as file:
            for name, attributes in axes.items():
                file.create_dataset(f"minc-2.0/dimensions/{name}", data=0).attrs.update(attributes)
            for name, values in (ends | {"image": data.T}).items():
                stored = file.create_dataset(f"minc-2.0/image/0/{name}", data=values)
                stored.attrs["dimorder"] = np.bytes_(",".join(list(axes)[: values.ndim]))
            stored.attrs["valid_range"] = valid
    else:
        with netcdf_file(path, "w") as file:
            for (name, attributes), size in zip(axes.items(), data.T.shape):
                file.createDimension(name, size)
                file.createVariable(name, "d", ())._attributes.update(attributes, spacing="regular__")
            for name, values in ends.items():
                file.createVariable(name, "d", tuple(axes)[: values.ndim])[...] = values
            stored = file.createVariable("image", "b" if data.itemsize == 1 else "h", tuple(axes))
            stored[:] = data.T.view(f"i{data.itemsize}")
            stored.signtype, stored.valid_range = "unsigned", valid
            # SciPy stores the largest variable first, and MINC stores it last.
            file._write_var_array = lambda: _variables_in_order(file)
    if str(path).endswith(".gz"):
        Path(path).write_bytes(gzip.compress(Path(path).read_bytes(), mtime=0))


def _variables_in_order(file):
    file.fp.write(struct.pack(">ii", 11, len(file.variables)))
    for step in (file._write_var_metadata, file._write_var_data):
        for name in file.variables:
            step(name)


def recompress(path, kind):
    """Store a file as lossless 'jpeg' or 'j2k', which pydicom cannot encode."""
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    names = {"jpeg": "JPEGLosslessProcess14_1", "j2k": "JPEG2000Lossless"}
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, names[kind])))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()

"""What the labels of an elastic body are made of."""

from collections.abc import Mapping
from dataclasses import dataclass

from mvatools.core import options
from mvatools.core.errors import InputError, check_positive, check_range
from mvatools.core.image import Image
from mvatools.core.labels import tissue_names

Label = int | str
MOST_POISSON = 0.4995
FLUID_KG_PER_M3 = 1007.0


@dataclass(frozen=True)
class Material:
    """Young's modulus, Poisson's ratio and density. The defaults are typical of brain."""

    modulus_kpa: float = options.MODULUS_KPA
    poisson: float = options.POISSON
    density_kg_per_m3: float = options.DENSITY_KG_PER_M3

    def __post_init__(self) -> None:
        check_positive("Young's modulus", self.modulus_kpa)
        check_range("Young's modulus in kPa", self.modulus_kpa, 1e-6, 1e12)
        check_range("Poisson's ratio", self.poisson, 0, MOST_POISSON)
        check_range("The density", self.density_kg_per_m3, 0)


# CSF flows away under load, so as a solid it is soft and compressible, and it hangs on nothing.
FLUID = Material(0.3, 0.1, 0.0)


def label_number(label: Label, image: Image, present: list[int], option: str) -> int:
    """A label given by its number or its name. 0 is the background."""
    names = {name.lower(): number for number, name in tissue_names(image).items()}
    names |= {name.lower(): number for number, name in (image.labels or {}).items()}
    text = str(label).strip().lower()
    number = int(text) if text.removeprefix("-").isdecimal() else names.get(text)
    if number is None or number not in (0, *present):
        listed = ", ".join(f"{each} {(image.labels or {}).get(each, '')}".strip() for each in present[:12])
        raise InputError(f"{option} names the label {label}, which the image lacks. It has {listed}.")
    return number


def materials_of(
    image: Image, present: list[int], default: Material, given: Mapping[Label, Material]
) -> dict[int, Material]:
    names = tissue_names(image)
    chosen = {number: FLUID if names.get(number) == "CSF" else default for number in present}
    for label, material in given.items():
        if (number := label_number(label, image, present, "--material")) == 0:
            raise InputError("Label 0 is empty space, and takes no --material.")
        chosen[number] = material
    return chosen

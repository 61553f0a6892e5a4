"""Keeping a patient's identifiers out of text. Imports no NumPy."""

import re
from collections.abc import Iterable

HIDDEN = "<DICOM>"
_SHORTEST = 3  # an initial, or an ID of 1, identifies nobody and occurs everywhere


def scrub(text: str, identifiers: Iterable[str]) -> str:
    """The text without these names and numbers, in any case, wherever they are not part of a longer one."""
    patterns = []
    for word in sorted({each for each in identifiers if len(each) >= _SHORTEST}, key=len, reverse=True):
        before, after = (r"\d" if end.isdigit() else r"[^\W\d_]" for end in (word[0], word[-1]))
        patterns.append(f"(?<!{before}){re.escape(word)}(?!{after})")
    return re.sub("|".join(patterns), HIDDEN, text, flags=re.IGNORECASE) if patterns else text

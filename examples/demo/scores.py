"""Print one table from the demo's `mva compare` reports, and fail if a score is off."""

import json
import sys
from pathlib import Path

# The command, what is scored, where the report holds it, and the range that a sound install gives.
SCORES = [
    ("fbp", "correlation with the phantom", ["correlation"], (0.99, 1)),
    ("denoise", "PSNR in the brain, dB", ["psnr_db"], (27, 99)),
    ("em-segment", "mean Dice of three tissues", ["mean_dice"], (0.9, 1)),
    ("chanvese", "Dice of the noisy shape", ["mean_dice"], (0.97, 1)),
    ("rigid", "mean error, mm", ["mean_error_mm"], (0, 0.15)),
    ("demons", "mean Dice of another head's labels", ["mean_dice"], (0.8, 1)),
    ("tumour", "correlation with growth in the true tissue", ["correlation"], (0.98, 1)),
]

print("command\tscore\tvalue")
for command, meaning, keys, (low, high) in SCORES:
    value = json.loads(Path(sys.argv[1], f"{command}.json").read_text())["results"]
    for key in keys:
        value = value[key]
    print(f"{command}\t{meaning}\t{value:.3f}")
    if not low <= value <= high:
        sys.exit(f"{command}: {meaning} is {value:.3f}, outside {low} to {high}")

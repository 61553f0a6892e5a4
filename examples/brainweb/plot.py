"""Plot the study's table: plot.py TABLE.csv PICTURE.png METHOD..."""

import csv
import re
import sys

from matplotlib.figure import Figure

LABELS = {
    "k-means": "k-means",
    "em": "plain EM",
    "bias": "+ bias field and partial volumes",
    "potts": "+ Potts prior",
    "denoised": "+ denoising first",
}

table, picture, *methods = sys.argv[1:]
with open(table, newline="") as file:
    found = [(re.search(r"pn(\d+)_rf(\d+)/(.*)\.score", row["report"]), row) for row in csv.DictReader(file)]
dice = {(int(name[1]), int(name[2]), name[3]): float(row["mean_dice"]) for name, row in found}
noises, biases, _ = (sorted(set(each)) for each in zip(*dice))
figure = Figure(figsize=(max(3.2 * len(biases), 7), 3.6), layout="constrained")
panels = figure.subplots(1, len(biases), sharey=True, squeeze=False)[0]
for panel, bias in zip(panels, biases):
    for method in methods:
        scores = [dice[noise, bias, method] for noise in noises]
        panel.plot(noises, scores, "o-", markersize=4, label=LABELS.get(method, method))
    panel.set(title=f"{bias}% bias", xlabel="Noise, %", xticks=noises)
    panel.grid(alpha=0.3)
panels[0].set_ylabel("Mean Dice of three tissues")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
figure.savefig(picture, dpi=100)

#!/usr/bin/env bash
# One subject a task, without Dask. For the scans listed one a line in scans.txt:
#   sbatch --array=1-$(wc -l < scans.txt) array.sh scans.txt
# mva uses as many threads as --cpus-per-task grants.
#SBATCH --job-name=mva
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=00:10:00
#SBATCH --output=mva-%A-%a.log
set -euo pipefail

scan=$(sed -n "${SLURM_ARRAY_TASK_ID}{s/\r$//;p}" "$1")
name=${scan%.nii*}
out=out/${name//\//_}  # the whole path, as scans often share a file name

mva denoise "$scan" -o "$out/clean.nii.gz"
mva em-segment "$out/clean.nii.gz" --contrast t1 -o "$out/tissue.nii.gz" --qc "$out/tissue.png"

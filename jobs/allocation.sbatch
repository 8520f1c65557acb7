#!/usr/bin/env bash
# Run a study across the nodes of one job, which submits no others. Submit it again to resume. With hpcmfp on the PATH:
#
#   sbatch [--nodes=... --partition=...] jobs/allocation.sbatch CONFIG STORE PROFILE [--set KEY=VALUE ...]
#
# PROFILE has mode = "allocation", and `cores` as --cpus-per-task has here. `hpcmfp submit` writes such a script from
# the profile, and also queues jobs to carry on after it.
#
#SBATCH --job-name=hpcmfp
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=12:00:00
set -euo pipefail

exec hpcmfp run "${1:?give the config}" --out "${2:?give the store}" --cluster "${3:?give the profile}" "${@:4}"

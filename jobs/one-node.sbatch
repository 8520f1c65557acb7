#!/usr/bin/env bash
# Run a study on the cores of one node. Submit it again to resume. With hpcmfp on the PATH:
#
#   sbatch [--partition=... --account=...] jobs/one-node.sbatch CONFIG STORE [--set KEY=VALUE ...]
#
#SBATCH --job-name=hpcmfp
#SBATCH --nodes=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=8G
#SBATCH --time=04:00:00
set -euo pipefail

exec hpcmfp run "${1:?give the config}" --out "${2:?give the store}" --workers "$SLURM_CPUS_PER_TASK" "${@:3}"

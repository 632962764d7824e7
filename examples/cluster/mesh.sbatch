#!/bin/sh
# Tests every link between the nodes of a Slurm job:
#
#   sbatch -N 64 mesh.sbatch --min-bw 370G
#
#SBATCH --job-name=pingpong-mesh
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --time=30

# The ranks know each other by this. Without it they use a key in your home folder, if they share that.
PINGPONG_MESH_KEY=$(head -c 24 /dev/urandom | base64)
export PINGPONG_MESH_KEY

# --no-kill, --kill-on-bad-exit=0 and --wait=0 let the others go on when a node fails.
exec srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none \
    ibv_pingpong mesh --report "fabric-$SLURM_JOB_ID.html" "$@"

from tests.batch.private_slurm import _controller, private_slurm

__all__ = ["_controller", "private_slurm"]

"""Run a refinement's rounds in this process."""

from types import SimpleNamespace


def refine(refinement, tolerance, after_round=lambda order: None):
    """Its finding, once the tolerance is met or it gives up."""
    while refinement.estimate.uncertainty is None or refinement.estimate.uncertainty > tolerance:
        proposal = refinement.propose(tolerance)
        if proposal is None:
            break
        work = refinement.round(None, "", proposal.order)
        arrays = work.compute(range(work.rows), None)
        assert {name: values.shape[1:] for name, values in arrays.items()} == {
            name: output.row_shape for name, output in work.outputs.items()
        }
        refinement.learn(SimpleNamespace(read=lambda _, name, arrays=arrays: arrays[name]), "", proposal.order)
        after_round(proposal.order)
    return refinement.finding([])

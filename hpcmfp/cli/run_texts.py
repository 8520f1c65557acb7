"""What `plan` and `status` print."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import indent
from typing import Any

_ADVICE = "Repeat the `run` or `submit` command to go on."


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 1 else "under 1 s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.2g}" if 1e-4 <= hours < 10 else f"{hours:.1f}"


def plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    about = "about " * plan["predicted"]
    yield "The config and its data are in order."
    yield f"  tasks       {about}{plan['tasks']:,}"
    yield f"  core hours  {about}{_hours(plan['core_hours'])}, from a sample timed on this machine"
    yield f"  wall time   {about}{_duration(3600 * plan['hours'])} on {plan['cores']:,} cores, once they start"
    shortest = _duration(plan["critical_path_seconds"])
    yield f"  cores       up to {plan['useful_cores']:,} will help; with unlimited cores it takes {about}{shortest}"
    yield f"  memory      {_size(plan['memory_bytes'])} for {'each job' if plan['scripts'] else 'the workers'}"
    yield f"  store       {about}{_size(plan['store_bytes'])} before compression, in {plan['files']:,} files"
    yield "These count the model's runs, but not what is made of them, such as emulators and the result."
    if plan["predicted"]:
        yield "The effort is predicted from a short pilot, and may be out by a factor of three."
    if stored := plan["stored"]:
        yield f"The store already holds {stored['done']:,} chunks, which these figures do not allow for."
    for warning in plan["warnings"]:
        yield f"Warning: {warning}"
    for role, script in plan["scripts"].items():
        yield f"\nThe job script of the {role}:\n\n{script.rstrip()}"


def status_lines(status: dict[str, Any]) -> Iterator[str]:
    state = status["state"]
    yield f"{status['done']:,} of {status['total']:,} chunks done: {state}"
    if state == "running":
        left = "" if status["seconds_left"] is None else f", about {_duration(status['seconds_left'])} left of it"
        yield f"Stage: {status['stage'] or 'starting'}{left}. Any later stage will add chunks."
        yield f"Driver: on {status['host']}, with {status['workers']} worker process{'es' * (status['workers'] != 1)}"
    groups = defaultdict(list)
    for job in status["jobs"]:
        groups[job["role"], job["state"], job["reason"]].append(job["id"])
    for (role, job_state, reason), ids in groups.items():
        count = len(ids)
        why = f" ({reason})" * (reason != "None")
        yield f"Jobs of the {role}: {count} {job_state.lower()}{why}: {' '.join(ids[:8])}{' ...' * (count > 8)}"
    if any(job["hopeless"] for job in status["jobs"]):
        yield "Such a job will never start. Run `hpcmfp cancel`, check the cluster profile, and submit again."
    if status["dashboard"]:
        yield status["dashboard"]
    if status["efficiency"] is not None:
        yield f"Core hours: {_hours(status['core_hours'])}, at {status['efficiency']:.0%} CPU efficiency"
    if shortest := status["critical_path_seconds"]:
        yield f"CPU time: {_duration(status['cpu_seconds'])}. With unlimited cores the run takes {_duration(shortest)}."
    failures = status["failures"] if not status["error"] else []
    for failure in failures:
        yield (
            f"{failure['what']}\n{indent(failure['log_tail'], '    ')}" if failure is failures[-1] else failure["what"]
        )
    if status["error"]:
        yield f"Error: {status['error']}"
    if state in ("failed", "cancelled", "stopped"):
        yield f"The study is not finished. {_ADVICE}"

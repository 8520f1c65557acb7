"""From a config to tasks to a result. Only here does the science meet the batch engine."""

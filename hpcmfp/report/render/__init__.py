"""The parts of a report, as terminal text, a page and files."""

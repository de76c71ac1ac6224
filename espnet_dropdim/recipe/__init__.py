"""The stages from a corpus to a score, written once for all tasks."""

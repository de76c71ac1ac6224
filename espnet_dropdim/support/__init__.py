"""Plumbing that knows nothing of speech or text: errors, files, YAML, progress, processes and devices."""

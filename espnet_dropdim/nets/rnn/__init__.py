"""The recurrent language models."""

"""Corpora, and their text, audio, features and subwords, and the Kaldi folders that hold them."""

# These are here so that the stages can know them without importing the front end.
DIMENSIONS = 80  # of a feature vector
SAMPLE_RATE = 16_000
MAX_SECONDS = 600  # of an utterance

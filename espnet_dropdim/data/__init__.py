"""Corpora, and their text, audio, features and subwords, and the Kaldi folders that hold them."""

DIMENSIONS = 80  # of a feature vector; here so that the stages can know it without importing the front end

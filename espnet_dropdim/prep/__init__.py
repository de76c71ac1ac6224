"""Text, features and subwords, and the Kaldi folders that hold them."""

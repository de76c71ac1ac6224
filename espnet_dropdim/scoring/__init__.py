"""BLEU, WER and chrF."""

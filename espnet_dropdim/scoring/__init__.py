"""BLEU, chrF, WER and CER, and the test of whether two systems differ in them."""

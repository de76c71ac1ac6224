"""The Transformer encoder and decoder. Equation 1 is in layers.py."""

"""Using a trained model: loading it, decoding, `Pipeline` and export."""

"""An experiment's folder: its identity, records and weights. Nothing here imports ESPnet."""

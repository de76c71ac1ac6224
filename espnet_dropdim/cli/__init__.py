"""The `espnet-dropdim` and `espnet-dropdim-python` commands."""

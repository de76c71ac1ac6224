"""Drop-ins for `espnet2.bin.*`: the same flags and the same output files."""

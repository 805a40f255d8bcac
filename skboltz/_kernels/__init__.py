"""Compiled inner loops: arrays in, arrays out, and no bounds checks."""

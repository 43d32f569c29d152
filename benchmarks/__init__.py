"""Measurements against stated targets: `make bench NAME=...`."""

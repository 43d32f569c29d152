"""Reads past use from Prometheus, for `assess` and for the backfill."""

"""Saving a container with CRIU, and restoring it into another pod. docs/architecture.md has the steps."""

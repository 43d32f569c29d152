"""Stores the output of flash jobs in the API, where it outlives their pods."""

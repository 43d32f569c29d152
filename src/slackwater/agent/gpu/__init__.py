"""Watching cards, and moving borrowers off them and back."""

"""Pure functions from state and a time to actions with reasons."""

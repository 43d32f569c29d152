"""Replays the decisions on a trace, and reports what they would have saved and risked."""

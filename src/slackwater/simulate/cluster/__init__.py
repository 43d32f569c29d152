"""Packs a trace onto nodes, and fills the room that its owners leave with batch jobs.

As in the operator, CPU is in millicores here. Requests are whole numbers, so their sums are exact.
"""

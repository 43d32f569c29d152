"""The node agent: measures owners, confines borrowers, takes back, checkpoints and restores."""

"""`simulate gpu-lending`: what the agent would lend of each card in a trace."""

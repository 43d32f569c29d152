"""From a workload's past use to an upper bound on its coming use. docs/forecasts.md has the method."""

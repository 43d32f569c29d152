"""What the cluster tests and the demo share: an API client, object builders and workloads."""

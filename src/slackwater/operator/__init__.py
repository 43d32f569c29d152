"""The operator: takes a snapshot of the cluster, decides, and acts through the API server."""

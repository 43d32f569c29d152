"""The API client, and a slim list-and-watch view of the cluster."""

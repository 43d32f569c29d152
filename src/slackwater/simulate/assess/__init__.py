"""What Slackwater would have done to a cluster, from the history in its Prometheus."""

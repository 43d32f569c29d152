"""Where images go beyond their node: to other agents, a shared volume or S3."""

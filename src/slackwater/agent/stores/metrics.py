"""The Prometheus metrics of images and their copies."""

from prometheus_client import Counter, Gauge

IMAGE_BYTES = Gauge("slackwater_agent_image_bytes", "Checkpoint images on the node's disk.")
TRANSFERS = Counter(
    "slackwater_agent_image_transfers", "Attempts to fetch, upload or serve an image.", ["kind", "outcome"]
)

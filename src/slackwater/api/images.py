"""What the operator and the agents say to each other about checkpoint images."""

from typing import Annotated

from pydantic import Field

from slackwater.api.base import Amount, Model, Time, Uid

# Of an image's manifest, which in turn has the checksum of each file.
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Platform(Model):
    """What a saved process depends on in its node."""

    architecture: str
    """As `uname -m` gives it."""
    cpu_features: str
    """The instruction set extensions, sorted and separated by spaces."""
    kernel: str
    """The kernel's release."""
    criu: str
    """CRIU's version."""
    runtime: str
    """The container runtime's name."""


class GpuKind(Model):
    """What saved GPU state depends on in its card."""

    model: str
    """The card's product name."""
    driver: str
    """The driver's version."""


class Saved(Model):
    """A whole image, as the agent that took it describes it."""

    id: Uid
    """The image's name."""
    digest: Digest
    """The SHA-256 of its manifest."""
    size: Amount
    """Its size in bytes."""
    taken_at: Time
    """It holds the work up to this time."""
    parked_seconds: int = 0
    """How long the job's GPU state had been off the card in this pod by then."""
    container_image: str
    """The container image that it was taken in."""
    platform: Platform | None = None
    """Where its process ran. A saved directory has none, and goes anywhere."""
    gpu: GpuKind | None = None
    """The kind of card that its GPU state came from."""


class Peer(Model):
    """How other agents reach and recognise one agent."""

    address: str
    """Its host and port."""
    certificate: str
    """Its self-signed certificate, as PEM."""


class Transfer(Model):
    """What one agent is to do with one image."""

    digest: Digest
    """Nothing else is taken for this image, whatever a peer or the store has under its name."""
    size: Amount
    """Its size in bytes."""
    fetch: bool = False
    """Get it, unless the node has it."""
    sources: dict[str, Peer] = Field(default_factory=dict)
    """The other nodes that have it."""
    in_store: bool = False
    """The shared store has it."""
    upload: bool = False
    """Put it into the shared store."""
    readers: tuple[str, ...] = ()
    """The certificates of the agents that may fetch it from this one."""


class ImageReport(Model):
    """One image that a node has, or was asked to get."""

    held: bool = False
    """It is whole on this node's disk, as far as is known."""
    stored_in: str = ""
    """The name of the shared store that this agent has put it into."""
    problem: str = ""
    """Why it could not be fetched or uploaded, or what is damaged."""


class StoreReport(Model):
    """The shared store, as the agent that collects its garbage last saw it."""

    name: str
    """Which store."""
    images: tuple[Uid, ...] = ()
    """This cluster's images in it, unfinished ones included."""
    problem: str = ""
    """Why it could not be read or cleaned."""

"""The release, for the package and the handshake."""

__version__ = "0.1.0"

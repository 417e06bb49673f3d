"""Whom a client trusts."""

import os
import ssl
from typing import TypeAlias

Path: TypeAlias = str | os.PathLike[str]


def context(tls: bool | ssl.SSLContext, tls_ca: Path | None) -> ssl.SSLContext | None:
    """What `connect`'s two arguments come to. `None` is plaintext."""
    if not isinstance(tls, bool | ssl.SSLContext):
        raise TypeError("tls is a bool or an SSLContext; give a file of authorities as tls_ca")
    if isinstance(tls, ssl.SSLContext):
        if tls_ca is not None:
            raise ValueError("give tls_ca or an SSLContext, not both")
        return tls
    if tls_ca is None:
        return ssl.create_default_context() if tls else None
    # Not `create_default_context`, which takes an empty path for the system's authorities.
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        trusting.load_verify_locations(tls_ca)
    except OSError as error:
        raise ValueError(f"cannot use {os.fspath(tls_ca)!r} as tls_ca: {error}") from error
    return trusting

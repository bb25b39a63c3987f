"""Keeps the user's images out of the pages that leave this machine."""

import base64
import re
from ipaddress import ip_address
from urllib.parse import urlparse

# Charts are SVG, and hold no pixels of the user's. Any other picture counts as theirs.
_THUMBNAIL = re.compile(rb"data:image/(?!svg\+xml)[\w.+-]+;base64,[\w+/=]*")
_PLACEHOLDER = b"data:image/svg+xml;base64," + base64.b64encode(
    b'<svg xmlns="http://www.w3.org/2000/svg" width="160" height="160" viewBox="0 0 160 160">'
    b'<rect width="160" height="160" fill="#eee"/>'
    b'<text x="80" y="85" text-anchor="middle" font-family="sans-serif">Not sent</text></svg>'
)


def without_thumbnails(page: bytes) -> bytes:
    return _THUMBNAIL.sub(_PLACEHOLDER, page)


def names_this_machine(uri: str) -> bool:
    """True for a file and for loopback. No name is looked up, as the answer could change."""
    host = urlparse(uri).hostname or "localhost"
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False

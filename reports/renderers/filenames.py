"""Users' names as file names."""

import hashlib
import re

MAX_BYTES = 200  # File systems allow 255; the rest is for a suffix.

_UNSAFE = re.compile(
    r"""
    [%/\\:*?"<>|\x00-\x1f\x7f\ud800-\udfff]             # refused by some file system, and % itself
    | \A[. ] | [. ]\Z                                   # `..`, hidden files, what Windows strips
    | \A(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).   # Windows' devices
    """,
    re.IGNORECASE | re.VERBOSE,
)


def to_safe_filename(text: object) -> str:
    """Encode ``text`` as one path component.

    Ordinary names are unchanged, and distinct names stay distinct.
    """
    name = _UNSAFE.sub(_encode_percent, str(text)) or "%"
    encoded = name.encode()
    if len(encoded) <= MAX_BYTES:
        return name
    prefix = encoded[: MAX_BYTES - 20].decode(errors="ignore")
    # No untruncated name contains "%~".
    return f"{prefix}%~{hashlib.sha256(encoded).hexdigest()[:16]}"


def _encode_percent(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))

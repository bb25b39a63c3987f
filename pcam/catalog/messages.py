"""Long lists in messages."""

from collections.abc import Sequence


def bullets(items: Sequence[str], limit: int = 20) -> str:
    """Indented lines, the ones past `limit` only counted."""
    lines = [f"  {item}" for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"  ... and {len(items) - limit:,} more")
    return "\n".join(lines)

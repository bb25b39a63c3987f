"""How each of pcam's processes behaves: its messages, its lifetime and its usage reports."""

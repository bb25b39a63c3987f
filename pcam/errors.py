"""The one error that commands show without a traceback."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""

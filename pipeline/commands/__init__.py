"""One module for each subcommand of `pcam`."""

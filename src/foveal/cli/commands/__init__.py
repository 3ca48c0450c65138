"""A module for each subcommand. `foveal.cli.app` registers them."""

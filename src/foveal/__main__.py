"""`python -m foveal` is the `foveal` command."""

from foveal.cli import main

if __name__ == "__main__":
    main()

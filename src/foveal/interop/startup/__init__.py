"""The folder that `install` puts on `PYTHONPATH`. Anything in it would hide an app's own module."""

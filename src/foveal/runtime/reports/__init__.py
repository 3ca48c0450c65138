"""What `explain` and `profile` return: `Plan` and `Profile`, which are data that prints itself."""

"""An operator's stages for given types, and what is derived from them."""

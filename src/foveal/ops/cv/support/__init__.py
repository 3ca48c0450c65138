"""What the families of vision operators share."""

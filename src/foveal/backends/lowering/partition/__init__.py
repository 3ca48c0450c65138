"""Which stages share a kernel, and which are inlined or stored."""

"""The back ends, which turn fusion groups into running code. They never see an operator."""

"""GPU templates and their cost model, which go by capabilities and import no driver."""

"""From a traced graph to an artifact: placement, plans and profiles."""

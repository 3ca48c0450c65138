"""LiteRT's two kinds of state: resource variables, and the variable tensors of recurrent layers."""

from __future__ import annotations

from foveal.runtime.api.model import Model


class ResourceVariables:
    """The variables that a file's subgraphs share. Each stays with the model that last used it."""

    def __init__(self) -> None:
        self._holders: dict[str, Model] = {}

    def hand_to(self, model: Model) -> None:
        """Gives a model the present contents of those that it uses."""
        if not (shared := model.shared_state):
            return
        holders = {name: self._holders.setdefault(name, model) for name in shared}
        for holder in {*holders.values()} - {model}:
            held = holder.shared_state
            model.adopt_state({name: held[name] for name in holders if holders[name] is holder})
        self._holders.update(dict.fromkeys(holders, model))


def reset_variable_tensors(model: Model) -> None:
    """Resets a model's state, but for its resource variables, which LiteRT never resets."""
    kept = model.shared_state
    model.reset_state()
    model.adopt_state(kept)

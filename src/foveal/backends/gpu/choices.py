"""Picks among a template's candidates, by what the tuner has found on this kind of device."""

from __future__ import annotations

from collections.abc import Mapping

from foveal.backends.gpu.launch import Candidates, Dialect, GpuLaunch, default_of
from foveal.backends.records import Records


class Choices:
    """The tuned candidate for each site, as a chooser for `GpuTemplates`.

    A site is one kernel to be tuned, and `labels` names its winner. Its key comes from the text of
    the default candidate. So a result applies to the same layer in any model, and lapses when a
    release changes the template.
    """

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self.offers: dict[str, list[str]] = {}
        """The labels that each site has offered, with the default first."""

    def __call__(self, candidates: Candidates, dialect: Dialect) -> GpuLaunch:
        default, labels = default_of(candidates).launch_in(dialect), list(candidates)
        if len(labels) == 1:
            return default
        groups = default.groups if isinstance(default.groups, int) else "any"
        self.offers[site := f"{default.rendered.name}/{groups}"] = labels
        label = self.labels.get(site)
        return candidates[label]().launch_in(dialect) if label in labels[1:] else default


def choices_in(records: Records) -> Choices:
    """The choices that a tuning file holds."""
    return Choices(records.choices())

"""A body as a sequence of kernels."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, TypeVar

from foveal.backends.lowering.passes import Pipeline
from foveal.backends.lowering.pipelines import Keeping, partition
from foveal.backends.lowering.slices import slices_of
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Outline
from foveal.core.dtypes import DType
from foveal.graph.body import Body
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Collective, Stage, Tensor
from foveal.ir.traverse import is_computed, postorder, sources_of, walk


class Launch(Protocol):
    """A kernel, with whatever its back end needs to know to start it."""

    @property
    def kernel(self) -> Kernel: ...
    @property
    def source(self) -> str: ...
    @property
    def arguments(self) -> Sequence[Tensor]:
        """The kernel's tensors, but that a bundle may stand for several."""


OwnLaunch = TypeVar("OwnLaunch", bound=Launch, covariant=True)


class Templates(Keeping, Protocol[OwnLaunch]):
    """A back end's loop nests."""

    def stage(self, stage: Stage) -> OwnLaunch:
        """Fills a stage of a network. Any stage that the kernel still reads gets one before it."""

    def pipeline(self, pipeline: Pipeline) -> OwnLaunch: ...

    def collective(self, collective: Collective) -> Sequence[OwnLaunch]:
        """Its sources are stored. Any other tensor that the kernels name is scratch memory."""


def dtypes_used(body: Body) -> set[DType]:
    def survey() -> set[DType]:
        bodies = [tensor.body for tensor in body.tensors if isinstance(tensor, Stage)]
        return {tensor.dtype for tensor in body.tensors} | {node.dtype for node in walk(*bodies)}

    return body.remembered(dtypes_used, survey)


def without_template(body: Body, known: Container[type]) -> str | None:
    """A reason to refuse, if the body holds a kind of collective that is not `known`."""
    kinds = body.remembered(
        Collective, lambda: [type(each) for each in body.tensors if isinstance(each, Collective)]
    )
    return next((f"it has no template for a {k.__name__}" for k in kinds if k not in known), None)


class _Lowered(NamedTuple, Generic[OwnLaunch]):
    launch: OwnLaunch
    operators: tuple[str, ...]
    results: Sequence[Tensor]
    cut: str | None


class KernelSchedule(Generic[OwnLaunch]):
    """Lowers only when asked for its kernels, which keeps a support query cheap."""

    def __init__(self, body: Body, templates: Templates[OwnLaunch]) -> None:
        self._body, self._templates = body, templates

    @cached_property
    def _lowered(self) -> list[_Lowered[OwnLaunch]]:
        return list(self._lower_chain() if self._body.serves_any_size else self._lower_layer())

    def _lower_layer(self) -> Iterator[_Lowered[OwnLaunch]]:
        lowered: dict[Tensor, list[tuple[OwnLaunch, Tensor]]] = {}

        def awaited(tensor: Tensor) -> list[Tensor]:
            if isinstance(tensor, Collective):
                lowered[tensor] = [(each, tensor) for each in self._templates.collective(tensor)]
            else:
                assert isinstance(tensor, Stage)
                lowered[tensor] = [(self._templates.stage(s), s) for s in slices_of(tensor)]
            read = [
                t for launch, _ in lowered[tensor] for t in launch.kernel.tensors if t is not tensor
            ]
            return [t for t in read if is_computed(t) and not is_constant(t) and 0 not in t.shape]

        wanted = [tensor for tensor in self._body.outputs if 0 not in tensor.shape]
        for tensor in postorder(wanted, awaited):
            for launch, result in lowered[tensor]:
                yield _Lowered(launch, self._body.operators, [result], None)

    def _lower_chain(self) -> Iterator[_Lowered[OwnLaunch]]:
        units = partition(self._body.outputs, self._templates)
        stored = {tensor for unit in units for tensor in unit.results}
        for unit in units:
            if isinstance(unit.work, Pipeline):
                launches: Sequence[OwnLaunch] = [self._templates.pipeline(unit.work)]
            else:
                launches = self._templates.collective(unit.work)
            inside = postorder(
                unit.results, lambda t: [s for s in sources_of(t) if s not in stored]
            )
            operators = self._body.operators_of(inside)
            for launch in launches:
                cut = unit.cut if launch is launches[-1] else None
                yield _Lowered(launch, operators, unit.results, cut)

    @property
    def launches(self) -> list[OwnLaunch]:
        return [each.launch for each in self._lowered]

    @property
    def results(self) -> list[Tensor]:
        """For each launch, one of the tensors that it stores."""
        return [each.results[0] for each in self._lowered]

    @property
    def outlines(self) -> list[Outline]:
        return [Outline(each.launch.source, *each[1:]) for each in self._lowered]

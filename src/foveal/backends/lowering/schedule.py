"""Schedules: a fusion group's body as a sequence of kernels, made by a back end's templates."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, TypeVar

from foveal.backends.lowering.partition.loop_nests import Pipeline
from foveal.backends.lowering.partition.pipelines import LocalStagePolicy, partition_chain
from foveal.backends.lowering.partition.slices import slices_of
from foveal.backends.lowering.partition.updates import copy_of, patch_of
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Outline, WinogradWork
from foveal.core.dtypes import BOOL, DType
from foveal.graph.definition.body import Body
from foveal.ir.arithmetic import const
from foveal.ir.expr import Expr, Extent
from foveal.ir.stmt import Kernel
from foveal.ir.tensor import Primitive, Stage, Tensor
from foveal.ir.traverse import is_computed, postorder, sources_of, walk
from foveal.ir.updates import SliceUpdate, Update, storage_of


class Launch(Protocol):
    """A kernel, with whatever its back end needs to know to start it."""

    @property
    def kernel(self) -> Kernel: ...
    @property
    def source(self) -> str: ...
    @property
    def winograd(self) -> WinogradWork | None: ...
    @property
    def arguments(self) -> Sequence[Tensor]:
        """The tensors that it is given: the kernel's, but a bundle may stand for several."""


OwnLaunch = TypeVar("OwnLaunch", bound=Launch, covariant=True)
Launched = TypeVar("Launched", covariant=True)


ALWAYS: Expr = const(True, BOOL)

_LOWERED_AS_MAPS = Update, SliceUpdate


@dataclass(frozen=True)
class KernelVersion(Generic[OwnLaunch]):
    """One kernel that fills a stage, and the condition on run-time extents for taking it.

    This is multiversioning, like Halide's `specialize`: a GEMM may have one for very few rows.
    """

    launch: OwnLaunch
    condition: Expr = ALWAYS


class Templates(LocalStagePolicy, Protocol[OwnLaunch]):
    """A back end's templates: the loop nest that it builds for each kind of work."""

    def stage(self, stage: Stage) -> Sequence[KernelVersion[OwnLaunch]]:
        """The kernels for a stage of a network, of which a call runs those whose conditions hold.

        Any stage that such a kernel still reads is lowered too, and runs before it.
        """

    def pipeline(self, pipeline: Pipeline) -> OwnLaunch:
        """The kernel for the stages of an image chain that share one."""

    def primitive(self, primitive: Primitive) -> Sequence[OwnLaunch]:
        """The kernels for a primitive, whose sources are stored. All else they name is scratch."""


def dtypes_used(body: Body) -> set[DType]:
    """The element types of a body's tensors and expressions."""

    def survey() -> set[DType]:
        bodies = [tensor.body for tensor in body.tensors if isinstance(tensor, Stage)]
        return {tensor.dtype for tensor in body.tensors} | {node.dtype for node in walk(*bodies)}

    return body.remembered(dtypes_used, survey)


def without_template(body: Body, known: Container[type]) -> str | None:
    """A reason to refuse, if the body holds a kind of primitive that is not `known`."""
    kinds = body.remembered(
        Primitive, lambda: [type(each) for each in body.tensors if isinstance(each, Primitive)]
    )
    lacking = (kind for kind in kinds if kind not in known and kind not in _LOWERED_AS_MAPS)
    return next((f"it has no template for a {kind.__name__}" for kind in lacking), None)


class Donation(NamedTuple):
    """The two arguments of an update's copy. It need not run if they are the same memory."""

    donor: Tensor
    update: Tensor
    is_exact: bool
    """Whether it copies every element. If not, only the caller can choose to do without it."""

    @staticmethod
    def of(update: Update) -> Donation | None:
        donor = update.donor and storage_of(update.donor)
        return Donation(donor, update, update.donor is update.original) if donor else None


class ScheduledKernel(NamedTuple, Generic[Launched]):
    """One kernel of a body, and when a call runs it."""

    launch: Launched
    result_shape: tuple[Extent, ...]
    """The shape of what it stores. A call in which that is empty skips it."""
    condition: Expr = ALWAYS
    """A call in which this is false skips it too."""
    operators: tuple[str, ...] = ()
    results: Sequence[Tensor] = ()
    cut: str | None = None
    donation: Donation | None = None


class KernelSchedule(Generic[OwnLaunch]):
    """A body's kernels. They are lowered only when asked for, which keeps a support query cheap."""

    def __init__(self, body: Body, templates: Templates[OwnLaunch]) -> None:
        self.body, self._templates = body, templates

    @cached_property
    def kernels(self) -> list[ScheduledKernel[OwnLaunch]]:
        return self.lower()

    def lower(self) -> list[ScheduledKernel[OwnLaunch]]:
        """The same as `kernels`, but the schedule does not keep them."""
        known: list[ScheduledKernel[OwnLaunch]] | None = vars(self).get("kernels")
        return known or list(self._lower_chain() if self.body.is_chain else self._lower_layer())

    def _lower_layer(self) -> Iterator[ScheduledKernel[OwnLaunch]]:
        lowered: dict[Tensor, list[ScheduledKernel[OwnLaunch]]] = {}

        def awaited(tensor: Tensor) -> list[Tensor]:
            lowered[tensor] = list(self._kernels_of(tensor))
            read = [t for k in lowered[tensor] for t in k.launch.kernel.tensors if t is not tensor]
            return [t for t in read if is_computed(t) and not is_constant(t) and 0 not in t.shape]

        wanted = [tensor for tensor in self.body.outputs if 0 not in tensor.shape]
        order, needed = list(postorder(wanted, awaited)), dict.fromkeys(wanted, ALWAYS)
        for tensor in reversed(order):
            for kernel in lowered[tensor]:
                runs = needed[tensor] & kernel.condition
                for source in kernel.launch.kernel.tensors:
                    needed[source] = needed.get(source, runs) | runs
        for tensor in order:
            for kernel in lowered[tensor]:
                yield kernel._replace(condition=needed[tensor] & kernel.condition)

    def _kernels_of(self, tensor: Tensor) -> Iterator[ScheduledKernel[OwnLaunch]]:
        """The kernels that store a tensor of a layer, once what they read is there."""
        templates, operators = self._templates, self.body.operators

        def storing(
            stage: Stage, given: Donation | None = None
        ) -> Iterator[ScheduledKernel[OwnLaunch]]:
            for version in templates.stage(stage):
                launch, condition = version.launch, version.condition
                donation = given if given and given.donor in launch.kernel.tensors else None
                yield ScheduledKernel(
                    launch, stage.shape, condition, operators, [stage], donation=donation
                )

        if isinstance(tensor, Stage):
            for each in slices_of(tensor):
                yield from storing(each)
        if isinstance(tensor, Update) and tensor.donor:
            yield from storing(copy_of(tensor), Donation.of(tensor))
        if isinstance(tensor, SliceUpdate):
            yield from storing(patch_of(tensor))
        if isinstance(tensor, Primitive) and type(tensor) not in _LOWERED_AS_MAPS:
            for launch in templates.primitive(tensor):
                yield ScheduledKernel(launch, tensor.shape, ALWAYS, operators, [tensor])

    def _lower_chain(self) -> Iterator[ScheduledKernel[OwnLaunch]]:
        units = partition_chain(self.body.outputs, self._templates)
        stored = {tensor for unit in units for tensor in unit.results}
        for unit in units:
            if isinstance(unit.work, Pipeline):
                launches: Sequence[OwnLaunch] = [self._templates.pipeline(unit.work)]
            else:
                launches = self._templates.primitive(unit.work)
            inside = postorder(
                unit.results, lambda t: [s for s in sources_of(t) if s not in stored]
            )
            operators = self.body.operators_of(inside)
            for launch in launches:
                cut = unit.cut if launch is launches[-1] else None
                yield ScheduledKernel(
                    launch, unit.results[0].shape, ALWAYS, operators, unit.results, cut
                )

    @property
    def launches(self) -> list[OwnLaunch]:
        return [each.launch for each in self.kernels]

    @property
    def outlines(self) -> list[Outline]:
        return [
            Outline(launch.source, operators, results, cut, launch.kernel, launch.winograd)
            for launch, _, _, operators, results, cut, _ in self.kernels
        ]

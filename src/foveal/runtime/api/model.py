"""`Model`: a loaded network with its state, and the host programs that run it."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from foveal.backends.binaries import Loaded
from foveal.backends.cpu.runner.inline_cache import NO_FORM, InlineCache
from foveal.backends.cpu.runner.native_call import NativeCall
from foveal.backends.device_array import AnyArray, DeviceArray, Memory, copy_to
from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError, InputError, ModelError, UnsupportedError
from foveal.core.foreign import StandIn
from foveal.core.forks import delaying_forks
from foveal.core.types import TensorSpec
from foveal.runtime.api.feeds import (
    Feed,
    RandomStreams,
    by_name,
    destinations,
    in_order,
    open_extents,
)
from foveal.runtime.api.opening import ModelInterface, Opened
from foveal.runtime.capture import note_new_state
from foveal.runtime.dispatch.host_program import HostProgram, Origin, Partition
from foveal.runtime.execute.devices import device_of
from foveal.runtime.execute.executor import Executor, Finish, InputSignature, signature_of
from foveal.runtime.execute.state import State
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, remembered
from foveal.runtime.saved_programs import save_programs

if TYPE_CHECKING:  # A warm start imports nothing of the compiler.
    from foveal.graph.graph import Value
    from foveal.graph.trace.network import Network
    from foveal.graph.trace.traced import Traced
    from foveal.runtime.compile.program import Program
    from foveal.runtime.reports.plan import Plan
    from foveal.runtime.reports.profile import Profile

OUT_OF_MEMORY = "the model needs more memory than there is"

MOST_COST_OF_A_SHORT_RUN = 2**22
"""The most instructions beside which a call's Python shows enough to repay an inline cache."""


class Model:
    """A network, ready to run. `foveal.load` makes one."""

    def __init__(
        self,
        source: Network | Opened,
        options: Options,
        reload: Callable[[Options], Model] | None = None,
    ) -> None:
        """Takes a network, and `reload`, which makes the model again when it is unpickled."""
        opened = source if isinstance(source, Opened) else Opened(source)
        network, cache, known, self._digest = opened
        self._options, self._reload, self._cache = options, reload, cache
        self._network = functools.cache(functools.partial(_imported, network, options))
        interface = known or ModelInterface.of(self._network())
        self._host_programs: dict[tuple[Memory | None, tuple[str, ...]], HostProgram] = {}
        self.inputs: list[TensorSpec] = list(interface.inputs)
        self.optional_inputs: list[TensorSpec] = list(interface.optional_inputs)
        """Inputs with a default in the file, which `run` may be given too."""
        self.outputs: list[TensorSpec] = list(interface.outputs)
        self._input_names = [spec.name for spec in self.inputs]
        self._output_names = [spec.name for spec in self.outputs]
        self._inline_cache: InlineCache | None = None
        self._is_first_call = True
        self._draws = interface.draws
        self._shared = {name: at for at, name in enumerate(interface.shared_names) if name}
        self._identity = object()
        self._joins: dict[Hashable, bool] = {}
        """Whether it can join a jitted function's graph, for each choice of constant inputs."""
        self._state = State(interface.initial_state) if interface.initial_state else None
        self._streams: RandomStreams | None = None
        self.reset_state()
        options.offer_programs()
        if not known and all(spec.is_fixed for spec in self.inputs):
            self._check_fixed_shapes()
        if cache and not known:
            interface._replace(outputs=self.outputs).write(cache)

    def _check_fixed_shapes(self) -> None:
        """Plans a model whose shapes are all fixed, and learns the shapes of its outputs.

        No caller's input is involved, so any error is the file's.
        """
        try:
            partition = self._host_program().first_partition(self._fixed_signature())
            partition.program.plan()
        except InputError as error:
            raise ModelError(str(error)) from None
        if not partition.break_site:
            types = partition.program.traced().result_types
            self.outputs = [
                dataclasses.replace(spec, shape=found.shape, dtype=found.dtype.numpy, has_rank=True)
                for spec, found in zip(self.outputs, types, strict=False)
            ]

    @property
    def network(self) -> Network:
        """The network as its importer gave it. For a cached model, this reads the file."""
        return self._network()

    @property
    def options(self) -> Options:
        return self._options

    def run(
        self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The outputs by name, in the file's order, for inputs by name.

        Those that `out` has an array for are written there. If that is the very input which the
        output updates, such as a key-value cache, only the changes are written.
        """
        results: Sequence[Any]
        if out is None and type(inputs) is dict and inputs.keys() == {*self._input_names}:
            results = self._call(tuple(map(inputs.get, self._input_names)))
        else:
            feed = by_name(self.inputs, self.optional_inputs, inputs)
            results = self._evaluate(feed, None if out is None else destinations(self.outputs, out))
        return dict(zip(self._output_names, results, strict=True))

    def __call__(self, *inputs: Any) -> Any:
        """The output, or a tuple of several. Inside `jit`, it joins the graph if it can."""
        results = self._call(inputs)
        return results[0] if len(results) == 1 else results

    def _call(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The outputs for inputs in order. A short run that has been made before is all native."""
        values, form = (None, *inputs), NO_FORM
        if inline_cache := self._inline_cache:
            found: tuple[Any, ...] | bytes = inline_cache.run(values)
            if not isinstance(found, bytes):
                return found
            form = found
        results = tuple(self._evaluate(feed := in_order(self.inputs, inputs)))
        if inline_cache and form:
            call = self._short_call(feed)
            inline_cache.remember(form, values, call, feed.tensors, results, None, ())
        elif self._is_first_call:
            self._is_first_call = False
            with delaying_forks():
                self._inline_cache = InlineCache() if self._short_call(feed) else None
        return results

    def _short_call(self, feed: Feed) -> NativeCall | None:
        """A run that has been made, as one native call, if Python would be much of its time."""
        if self._state or self._draws or any(isinstance(x, StandIn) for x in feed.tensors):
            return None
        partition = self._first_partition(feed)
        call = None if partition.break_site else partition.program.compile().native_call()
        return call if call and call.cost <= MOST_COST_OF_A_SHORT_RUN else None

    def explain(self, *examples: Any) -> Plan:
        """The kernels that would run. It takes example inputs, unless all shapes are fixed."""
        from foveal.runtime.reports.plan import Plan

        plans = [program.plan for program in self.programs(*examples)]
        if len(plans) == 1:
            return plans[0]
        return Plan(
            [kernel for plan in plans for kernel in plan.kernels],
            [refusal for plan in plans for refusal in plan.refusals],
        )

    def shares(self, *examples: Any) -> Counter[tuple[str, str]]:
        """How many operators each back end and device runs. Of a cached model it traces nothing."""
        counts: Counter[tuple[str, str]] = Counter()
        for partition in self._partitions(examples):
            for backend, device, operators in partition.program.io_binding.placements:
                counts[backend, device] += operators
        return counts

    def profile(self, *examples: Any) -> Profile:
        """Times each kernel. It takes example inputs, unless all shapes are fixed."""
        from foveal.runtime.compile.profiler import profile_program
        from foveal.runtime.reports.profile import Profile

        programs, feed = self.programs(*examples), self._examples(examples)
        if len(programs) == 1 and feed and not self._first_partition(feed).break_site:
            return profile_program(programs[0], feed.tensors)
        return Profile([kernel for each in programs for kernel in profile_program(each).kernels])

    def specialise(self, *examples: Any) -> None:
        """Gives the shapes of the examples kernels of their own, from now on."""
        if feed := self._examples(examples):
            if self._inline_cache:
                self._inline_cache.forget()
            for device in {None, device_of(feed.tensors)}:
                self._host_program(feed.optional, device).specialise(signature_of(feed.tensors))

    def compile(self, *examples: Any, any_shape: bool = False) -> None:
        """Compiles now, rather than in the first run.

        The kernels are specialised on the shapes of the examples. With `any_shape`, they are those
        that a run would compile, which serve every shape that the file allows.
        """
        if not any_shape:
            self.specialise(*examples)
        try:
            for partition in self._partitions(examples):
                partition.program.compile()
        except MemoryError:
            raise DeviceError(OUT_OF_MEMORY) from None

    def save_programs(self, path: str | os.PathLike[str], *examples: Any) -> None:
        """Writes its compiled kernels to a file, for the `programs` option.

        They are those of its runs so far, and of the examples. With neither, it compiles first.
        """

        def compiled() -> list[Loaded]:
            host_programs = list(self._host_programs.values())
            return [
                code
                for each in host_programs
                for artifact in each.artifacts()
                for code in artifact.code
            ]

        if examples or not compiled():
            self.compile(*examples, any_shape=True)
        save_programs(path, compiled())

    def reset_state(self) -> None:
        """Returns the model's variables, such as an LSTM's cell, to what they were when loaded.

        Seeded random numbers start again too.
        """
        if self._state or self._draws:
            note_new_state(self._identity)
        if self._state:
            self._state.reset()
        self._streams = RandomStreams(self._options.seed) if self._draws else None

    @property
    def shared_state(self) -> dict[str, AnyArray]:
        """The variables that other signatures of its file may use, by name.

        They are not copies: each may be on a device, and the next run may change it.
        """
        if not self._state:
            return {}
        arrays = self._state.arrays
        return {name: arrays[place] for name, place in self._shared.items()}

    def adopt_state(self, variables: Mapping[str, AnyArray]) -> None:
        """Takes over variables from the `shared_state` of this model or another of its file."""
        if self._state:
            self._state.adopt({self._shared[name]: each for name, each in variables.items()})

    def _evaluate(self, feed: Feed, out: Sequence[Any] | None = None) -> Sequence[Any]:
        """The outputs for a feed of host arrays, of device arrays or of traced tensors.

        `out` has the array for each output, or `None` for a new one.
        """
        kinds = {type(each) for each in feed.tensors if isinstance(each, StandIn)}
        if kinds - {DeviceArray}:
            if out is not None:
                raise UnsupportedError("inside jit, a model takes no out=")
            return self._trace(feed)
        if self._state or self._streams:
            note_new_state(self._identity)
        stream = [self._streams.take()] if self._streams else []
        run = self._run_on_device_arrays if kinds else self._run_on_host_arrays
        try:
            if self._state:
                results = self._state.advance(
                    lambda state, finish: run(feed, [*state, *stream], finish), out
                )
            elif out is None:
                results = run(feed, stream, Executor.run)
            else:
                results = run(feed, stream, lambda executor, given: executor.run_into(given, out))
        except MemoryError:
            raise DeviceError(OUT_OF_MEMORY) from None
        if out is None:
            return results
        return [new if own is None else own for own, new in zip(out, results, strict=True)]

    def _host_program(
        self, optional: tuple[str, ...] = (), device: Memory | None = None
    ) -> HostProgram:
        """The host program for these optional inputs, and for arrays on this device.

        Each choice of optional inputs has its own, so that those left out stay constants.
        """
        if not (host_program := self._host_programs.get((device, optional))):
            options, network = self._options.for_arrays_in(device), self._network
            if self._state:
                options = dataclasses.replace(options, keeps_state=True)
            cache = self._cache_for(optional)
            origin = Origin(options, cache and cache.under(options))
            specs = [*self.inputs, *(s for s in self.optional_inputs if s.name in optional)]
            region = functools.cache(lambda: network().taking(optional).region)
            made = HostProgram(region, origin, functools.partial(open_extents, specs))
            host_program = self._host_programs.setdefault((device, optional), made)
        return host_program

    def _cache_for(self, optional: tuple[str, ...]) -> ProgramCache | None:
        return self._cache.including(optional) if self._cache and optional else self._cache

    def _first_partition(self, feed: Feed) -> Partition:
        """The partition that a run of this feed starts with.

        A model with a graph break takes host arrays, wherever the feed's are.
        """
        signature = signature_of(feed.tensors)
        device = device_of(feed.tensors[: len(self.inputs) + len(feed.optional)])
        host_program = self._host_program(feed.optional, device)
        if device and host_program.has_graph_break(signature):
            host_program = self._host_program(feed.optional)
        return host_program.first_partition(signature)

    def _run_on_host_arrays(self, feed: Feed, implicit: list[Any], finish: Finish) -> list[Any]:
        return self._host_program(feed.optional).run(feed.tensors + implicit, None, finish)

    def _run_on_device_arrays(self, feed: Feed, implicit: list[Any], finish: Finish) -> list[Any]:
        whole = feed._replace(tensors=feed.tensors + implicit)
        partition = self._first_partition(whole)
        if partition.origin.options.device:
            return finish(partition.program.compile(), whole.tensors)
        device, fetched = device_of(feed.tensors), list(map(np.asarray, feed.tensors))
        results = self._run_on_host_arrays(feed._replace(tensors=fetched), implicit, finish)
        return [
            each if isinstance(each, DeviceArray) else copy_to(device, each) for each in results
        ]

    def _trace(self, feed: Feed) -> list[Traced]:
        """The outputs inside `jit`: it joins the function's graph, or else breaks that."""
        from foveal.graph.build import as_value
        from foveal.graph.trace.traced import Traced
        from foveal.runtime.capture.graph_breaks import ModelRun
        from foveal.runtime.capture.recording import graph_break

        inputs = list(map(as_value, feed.tensors))
        results = None if self._state or self._draws else self._joined(inputs, feed.optional)
        if results is None:
            optional = feed.optional
            run = ModelRun(
                self._identity,
                lambda tensors: self._evaluate(Feed(list(tensors), optional)),
                lambda tensors: self._try_out(Feed(list(tensors), optional)),
            )
            results = graph_break(run, inputs)
        return list(map(Traced, results))

    def _joined(self, inputs: Sequence[Value], optional: tuple[str, ...]) -> Sequence[Value] | None:
        """The outputs as values of the function's graph, or `None` if it has a graph break.

        The answer is remembered for each choice of constant inputs.
        """
        from foveal.graph.trace.decisions import Undecided
        from foveal.runtime.capture.recording import model_results

        network, cache = self._network, self._cache_for(optional)

        @functools.cache
        def results() -> Sequence[Value] | None:
            try:
                return model_results(
                    lambda given: network().taking(optional).region.trace_whole(given),
                    inputs,
                    cache,
                    (self._identity, optional),
                )
            except Undecided:
                return None

        kind = "joins a graph", optional, *(value.is_constant for value in inputs)
        if kind not in self._joins:
            self._joins[kind] = remembered(cache, kind, lambda: results() is not None)
        joined = results() if self._joins[kind] else None
        self._joins[kind] = joined is not None
        return joined

    def _try_out(self, feed: Feed) -> list[Array]:
        """The outputs of a run that does not count: the state stays as it is."""
        tensors = [*map(np.asarray, feed.tensors), *self._implicit_inputs()]
        return self._host_program(feed.optional).run(tensors)[: len(self.outputs)]

    def _implicit_inputs(self) -> list[Array]:
        """The state and the random stream that the next run would be given after its inputs."""
        state = self._state.snapshot() if self._state else []
        return [*state, self._streams.peek()] if self._streams else state

    def _examples(self, examples: Sequence[Any]) -> Feed | None:
        """The whole feed for examples that are in order or in one dict. `None` if none is given."""
        if not examples:
            return None
        if len(examples) == 1 and isinstance(examples[0], Mapping):
            feed = by_name(self.inputs, self.optional_inputs, examples[0])
        else:
            feed = in_order(self.inputs, examples)
        return feed._replace(tensors=feed.tensors + self._implicit_inputs())

    def programs(self, *examples: Any) -> list[Program]:
        """The traced programs that a run goes through.

        Where graph breaks decide which these are, the examples are run to find out.
        """
        return [partition.program.traced().program for partition in self._partitions(examples)]

    def _partitions(self, examples: Sequence[Any]) -> list[Partition]:
        feed = self._examples(examples)
        partition = (
            self._first_partition(feed)
            if feed
            else self._host_program().first_partition(self._fixed_signature())
        )
        if not (site := partition.break_site):
            return [partition]
        if not feed and self.inputs:
            raise InputError(f"{site.label}: {site.reason}, so give example inputs")
        tensors, optional = feed or Feed(self._implicit_inputs())
        partitions: dict[Partition, None] = {}
        self._host_program(optional).run(list(map(np.asarray, tensors)), partitions.setdefault)
        return list(partitions)

    def forget_programs(self) -> None:
        """Drops all that was compiled, so that the next run plans again."""
        self._inline_cache, self._is_first_call = None, True
        for host_program in list(self._host_programs.values()):
            host_program.forget_programs()

    def _fixed_signature(self) -> InputSignature:
        for spec in self.inputs:
            if not spec.is_fixed:
                raise InputError(f"input {spec.name!r} is {spec}, so give example inputs")
        fixed = [(tuple(n or 0 for n in spec.shape), spec.dtype) for spec in self.inputs]
        return (*fixed, *signature_of(self._implicit_inputs()))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reload is None:
            raise TypeError("only a model that came from foveal.load can be pickled")
        progress = {
            "_state": self._state.snapshot() if self._state else [],
            "_streams": self._streams,
        }
        return _reloaded, (self._reload, self._options, self._digest, progress)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name!r}: {spec}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"Model({inputs} -> {outputs})"


class _Lost(Model):
    """A pickled model that could not be loaded again. Any use of it raises the reason.

    An error while unpickling would kill a pool's worker, and leave the pool waiting for ever.
    """

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ModelError(f"the pickled model cannot be loaded again: {self._reason}")

    def __repr__(self) -> str:
        return f"Model(lost: {self._reason})"


def _reloaded(
    reload: Callable[[Options], Model], options: Options, digest: str, progress: dict[str, Any]
) -> Model:
    """Loads a pickled model again, checks its digest and restores its state. Pickles name it."""
    try:
        model = reload(options)
    except (ModelError, UnsupportedError) as error:
        return _Lost(str(error))
    if model._digest != digest:
        return _Lost("its file or weights have changed since it was loaded; load it anew")
    if model._state:
        model._state.adopt(dict(enumerate(map(np.array, progress["_state"]))))
    model._streams = progress["_streams"]
    return model


def _imported(network: Network | Callable[[], Network], options: Options) -> Network:
    with options.limits.in_force():
        return network() if callable(network) else network

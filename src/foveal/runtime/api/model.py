"""A loaded network: its inputs, outputs and state, and the runners that hold its programs."""

from __future__ import annotations

import dataclasses
import functools
import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from foveal.backends.binaries import Loaded
from foveal.backends.device_array import DeviceArray, Memory, copy_to
from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError, InputError, ModelError, UnsupportedError
from foveal.core.foreign import StandIn
from foveal.core.forks import delaying_forks
from foveal.core.types import TensorSpec
from foveal.runtime.api.feeds import Feed, by_name, in_order
from foveal.runtime.api.interface import Interface
from foveal.runtime.api.opening import Opened
from foveal.runtime.api.streams import Streams
from foveal.runtime.capture.effects import note_new_state
from foveal.runtime.execute.devices import device_of
from foveal.runtime.execute.executor import Signature, signature_of
from foveal.runtime.execute.host_program import HostProgram, Origin, Part
from foveal.runtime.execute.open_extents import open_extents
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, remembered
from foveal.runtime.persist.saved_programs import save_programs

if TYPE_CHECKING:  # A warm start imports nothing of the compiler.
    from foveal.graph.graph import Value
    from foveal.graph.trace.network import Network
    from foveal.graph.trace.traced import Traced
    from foveal.runtime.compile.plan import Plan
    from foveal.runtime.compile.profile import Profile
    from foveal.runtime.compile.program import Program

OUT_OF_MEMORY = "the model needs more memory than there is"


class Model:
    """A network, ready to run. `foveal.load` makes one."""

    def __init__(
        self,
        source: Network | Opened,
        options: Options,
        reload: Callable[[Options], Model] | None = None,
    ) -> None:
        """`reload` makes the model again from its source, and is what a pickle holds."""
        opened = source if isinstance(source, Opened) else Opened(source)
        network, store, known, self._digest = opened
        self._options, self._reload, self._store = options, reload, store
        self._network = functools.cache(functools.partial(_imported, network, options))
        interface = known or Interface.of(self._network())
        self._runners: dict[tuple[Memory | None, tuple[str, ...]], HostProgram] = {}
        self.inputs: list[TensorSpec] = list(interface.inputs)
        self.optional_inputs: list[TensorSpec] = list(interface.optional_inputs)
        """Inputs with a default in the file, which `run` may be given too."""
        self.outputs: list[TensorSpec] = list(interface.outputs)
        self._initial_state, self._draws = interface.initial_state, interface.draws
        self._identity = object()
        self._joins: dict[Hashable, bool] = {}
        self._state: list[Array] = []
        self._streams: Streams | None = None
        self._updating = threading.Lock()
        self.reset_state()
        options.offer_programs()
        if not known and all(spec.is_fixed for spec in self.inputs):
            self._check_fixed_shapes()
        if store and not known:
            interface._replace(outputs=self.outputs).write(store)

    def _check_fixed_shapes(self) -> None:
        """With every shape fixed by the file, only the file can be at fault."""
        try:
            part = self._runner().first_part(self._fixed_signature())
            part.program.plan()
        except InputError as error:
            raise ModelError(str(error)) from None
        if not part.stop:
            types = part.program.traced().result_types
            self.outputs = [
                dataclasses.replace(spec, shape=found.shape, dtype=found.dtype.numpy, has_rank=True)
                for spec, found in zip(self.outputs, types, strict=False)
            ]

    @property
    def network(self) -> Network:
        """As its importer gave it."""
        return self._network()

    @property
    def options(self) -> Options:
        return self._options

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, in the file's order, for inputs by name."""
        results = self._evaluate(by_name(self.inputs, self.optional_inputs, inputs))
        return {spec.name: result for spec, result in zip(self.outputs, results, strict=True)}

    def __call__(self, *inputs: Any) -> Any:
        """The output, or a tuple of several. Inside `jit`, it joins the graph if it can."""
        results = self._evaluate(in_order(self.inputs, inputs))
        return results[0] if len(results) == 1 else tuple(results)

    def explain(self, *examples: Any) -> Plan:
        """The kernels that would run. It takes example inputs, unless all shapes are fixed."""
        from foveal.runtime.compile.plan import Plan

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
        for part in self._parts(examples):
            for backend, device, operators in part.program.wiring.shares:
                counts[backend, device] += operators
        return counts

    def profile(self, *examples: Any) -> Profile:
        """Times each kernel. It takes example inputs, unless all shapes are fixed."""
        from foveal.runtime.compile.profile import Profile

        programs, feed = self.programs(*examples), self._examples(examples)
        if len(programs) == 1 and feed and not self._first_part(feed).stop:
            return programs[0].profile(feed.tensors)
        return Profile([kernel for each in programs for kernel in each.profile().kernels])

    def specialise(self, *examples: Any) -> None:
        """From now on, the shapes of the examples have kernels of their own."""
        if feed := self._examples(examples):
            for home in {None, device_of(feed.tensors)}:
                self._runner(feed.optional, home).specialise(signature_of(feed.tensors))

    def compile(self, *examples: Any, any_shape: bool = False) -> None:
        """Compiles now, rather than in the first run.

        The kernels are specialised on the shapes of the examples. With `any_shape`, they are those
        that a run would compile, which serve every shape that the file allows.
        """
        if not any_shape:
            self.specialise(*examples)
        try:
            for part in self._parts(examples):
                part.program.compile()
        except MemoryError:
            raise DeviceError(OUT_OF_MEMORY) from None

    def save_programs(self, path: str | os.PathLike[str], *examples: Any) -> None:
        """Writes its compiled kernels to a file, for the `programs` option.

        They are those of its runs so far, and of the examples. With neither, it compiles first.
        """

        def compiled() -> list[Loaded]:
            runners = list(self._runners.values())
            return [
                code for each in runners for artifact in each.artifacts() for code in artifact.code
            ]

        if examples or not compiled():
            self.compile(*examples, any_shape=True)
        save_programs(path, compiled())

    def reset_state(self) -> None:
        """Returns the model's variables, such as an LSTM's cell, to what they were when loaded.

        Seeded random numbers start again too.
        """
        if self._initial_state or self._draws:
            note_new_state(self._identity)
        with self._updating:
            self._state = list(self._initial_state)
            self._streams = Streams(self._options.seed) if self._draws else None

    def _evaluate(self, feed: Feed) -> Sequence[Any]:
        kinds = {type(each) for each in feed.tensors if isinstance(each, StandIn)}
        if kinds - {DeviceArray}:
            return self._trace(feed)
        if self._state or self._streams:
            note_new_state(self._identity)
        stream = [self._streams.take()] if self._streams else []
        if not kinds:
            return self._run_on_host_arrays(feed, stream)
        whole = feed._replace(tensors=[*feed.tensors, *self._state, *stream])
        part = self._first_part(whole)
        if part.origin.options.home:
            return part.program.compile().run(whole.tensors)
        home, fetched = device_of(feed.tensors), list(map(np.asarray, feed.tensors))
        results = self._run_on_host_arrays(feed._replace(tensors=fetched), stream)
        return [copy_to(home, result) for result in results]

    def _runner(self, optional: tuple[str, ...] = (), home: Memory | None = None) -> HostProgram:
        """Each choice of optional inputs has its own, so that those left out stay constants."""
        if not (runner := self._runners.get((home, optional))):
            options, network = self._options.for_arrays_in(home), self._network
            store = self._store_for(optional)
            origin = Origin(options, store and store.under(options))
            specs = [*self.inputs, *(s for s in self.optional_inputs if s.name in optional)]
            block = functools.cache(lambda: network().taking(optional).block)
            made = HostProgram(block, origin, functools.partial(open_extents, specs))
            runner = self._runners.setdefault((home, optional), made)
        return runner

    def _store_for(self, optional: tuple[str, ...]) -> ProgramCache | None:
        return self._store.including(optional) if self._store and optional else self._store

    def _first_part(self, feed: Feed) -> Part:
        """Values that decide what runs next, and variables, are kept on the host."""
        signature, home = (
            signature_of(feed.tensors),
            None if self._state else device_of(feed.tensors),
        )
        runner = self._runner(feed.optional, home)
        if home and runner.has_graph_break(signature):
            runner = self._runner(feed.optional)
        return runner.first_part(signature)

    def _run_on_host_arrays(self, feed: Feed, stream: list[Array]) -> Sequence[Array]:
        runner = self._runner(feed.optional)
        try:
            if not self._state:
                return runner.run(feed.tensors + stream)
            with delaying_forks(), self._updating:
                results = runner.run([*feed.tensors, *self._state, *stream])
                self._state = results[len(self.outputs) :]
        except MemoryError:
            raise DeviceError(OUT_OF_MEMORY) from None
        return results[: len(self.outputs)]

    def _trace(self, feed: Feed) -> list[Traced]:
        """It joins the graph of a jitted function if it can, and is else a graph break there."""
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
        """`None` unless it is one graph. A failure is remembered for each choice of constants."""
        from foveal.graph.trace.decisions import Undecided
        from foveal.runtime.capture.recording import model_results

        network, store = self._network, self._store_for(optional)

        @functools.cache
        def results() -> Sequence[Value] | None:
            try:
                return model_results(
                    lambda given: network().taking(optional).block.trace_whole(given),
                    inputs,
                    store,
                    (self._identity, optional),
                )
            except Undecided:
                return None

        kind = "joins a graph", optional, *(value.is_constant for value in inputs)
        if kind not in self._joins:
            self._joins[kind] = remembered(store, kind, lambda: results() is not None)
        joined = results() if self._joins[kind] else None
        self._joins[kind] = joined is not None
        return joined

    def _try_out(self, feed: Feed) -> list[Array]:
        """The outputs of a run that does not count: the state stays as it is."""
        tensors = [*map(np.asarray, feed.tensors), *self._implicit_inputs()]
        return self._runner(feed.optional).run(tensors)[: len(self.outputs)]

    def _implicit_inputs(self) -> list[Array]:
        """What the next run would be given beside its inputs."""
        return [*self._state, self._streams.peek()] if self._streams else self._state

    def _examples(self, examples: Sequence[Any]) -> Feed | None:
        if not examples:
            return None
        if len(examples) == 1 and isinstance(examples[0], Mapping):
            feed = by_name(self.inputs, self.optional_inputs, examples[0])
        else:
            feed = in_order(self.inputs, examples)
        return feed._replace(tensors=feed.tensors + self._implicit_inputs())

    def programs(self, *examples: Any) -> list[Program]:
        """Where values decide which programs these are, the examples are run to find out."""
        return [part.program.traced().program for part in self._parts(examples)]

    def _parts(self, examples: Sequence[Any]) -> list[Part]:
        feed = self._examples(examples)
        part = (
            self._first_part(feed) if feed else self._runner().first_part(self._fixed_signature())
        )
        if not part.stop:
            return [part]
        if not feed and self.inputs:
            raise InputError(f"{part.stop.label}: {part.stop.reason}, so give example inputs")
        tensors, optional = feed or Feed(self._implicit_inputs())
        parts: dict[Part, None] = {}
        self._runner(optional).run(list(map(np.asarray, tensors)), parts.setdefault)
        return list(parts)

    def forget_programs(self) -> None:
        """The next run plans again."""
        for runner in list(self._runners.values()):
            runner.forget_programs()

    def _fixed_signature(self) -> Signature:
        for spec in self.inputs:
            if not spec.is_fixed:
                raise InputError(f"input {spec.name!r} is {spec}, so give example inputs")
        fixed = [(tuple(n or 0 for n in spec.shape), spec.dtype) for spec in self.inputs]
        return (*fixed, *signature_of(self._implicit_inputs()))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reload is None:
            raise TypeError("only a model that came from foveal.load can be pickled")
        progress = {"_state": self._state, "_streams": self._streams}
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
    try:
        model = reload(options)
    except (ModelError, UnsupportedError) as error:
        return _Lost(str(error))
    if model._digest != digest:
        return _Lost("its file or weights have changed since it was loaded; load it anew")
    vars(model).update(progress)
    return model


def _imported(network: Network | Callable[[], Network], options: Options) -> Network:
    with options.limits.in_force():
        return network() if callable(network) else network

"""A jitted function gives what its Python would, whichever way it reaches state that changes.

Each case is the source of a module that defines `f(x)`, and statements that change its state. It
is run twice, side by side: once as it is, and once with `f` jitted.
"""

import cProfile
import pdb
import random
import sys
import textwrap
import types
from io import StringIO

import numpy as np
import pytest

import foveal as fv
from foveal.runtime.capture.signature_cache import SignatureCache

PRELUDE = """
import collections, contextlib, contextvars, copy, dataclasses, enum, functools, itertools
import logging, math, operator, os, random, sys, threading, types, typing, weakref
import numpy as np
import foveal as fv
class Plain: pass
o = Plain()
"""
SMALL = "a = np.arange(4, dtype='f4')\n"
LARGE = "a = np.arange(8192, dtype='f4').reshape(2048, 1, 4) % 7\n"

GUARDED = {
    "global": ("k = 1\ndef f(x): return x + k", "k = 2", "k = 2.5", "k = True", "k = np.int8(3)"),
    "signed zero": ("k = 0.0\ndef f(x): return x + math.copysign(1, k)", "k = -0.0"),
    "builtin shadowed": ("def f(x): return x + abs(-1)", "abs = int", "del abs"),
    "cell": (
        """
        def make(k=1):
            def put(new):
                nonlocal k
                k = new
            return lambda x: sum([(lambda: x * k)() for _ in range(2)]), put
        f, put = make()
        """,
        "put(2)",
    ),
    "defaults": (
        "def g(k=1, *, m=[2]): return k * m[0]\ndef f(x): return x + g()",
        "g.__defaults__ = (3,)",
        "g.__kwdefaults__['m'][0] = 4",
        "g.__code__ = (lambda k, *, m: k - m[0]).__code__",
    ),
    "attribute chain": (
        "o.p = Plain(); o.p.k = 1\ndef f(x): return x + o.p.k",
        "o.p.k = 2",
        "o.p = types.SimpleNamespace(k=3)",
        "o.p.k = 4",
        "o.__dict__ = {'p': types.SimpleNamespace(k=5)}",
    ),
    "class attribute": (
        """
        class A: k = 1
        class B(A): pass
        class C: k = 9
        b = B()
        def f(x): return x + b.k
        """,
        *("A.k = 2", "B.k = 3", "b.k = 4", "del b.k", "del B.k", "b.__class__ = C"),
    ),
    "class, past its instance": (
        "Plain.k = o.k = 1\ndef f(x): return x + type(o).k + o.__class__.k",
        "Plain.k = 2",
    ),
    "new instance": (
        """
        class A:
            k = 1
            def __init__(self): self.m = start
            def get(self): return self.k * self.m
        start = 2
        def f(x): return x + A().get()
        """,
        *("A.k = 2", "start = 3", "A.__init__ = lambda self: setattr(self, 'm', 7)"),
    ),
    "super": (
        """
        class A:
            def get(self): return self.k
        class B(A):
            def get(self): return super().get() * 2
        b = B(); b.k = 1
        def f(x): return x + b.get()
        """,
        *("b.k = 2", "A.get = lambda self: 5", "b.get = lambda: 1"),
    ),
    "slots": (
        """
        class A: __slots__ = ('k', 'm')
        a = A(); a.k = 1
        def f(x): return x + a.k + getattr(a, 'm', 0)
        """,
        *("a.k = 2", "a.m = 3", "del a.m"),
    ),
    "property": (
        """
        class A:
            @property
            def p(self): return self._p
            @classmethod
            def c(cls): return cls.m
            m = 1
        a = A(); a._p = o; o.k = 1
        def f(x): return x + a.p.k * a.c()
        """,
        *("o.k = 2", "A.m = 3", "A.p = property(lambda self: types.SimpleNamespace(k=5))"),
    ),
    "cached property": (
        """
        class A:
            @functools.cached_property
            def p(self): return k
        a, k = A(), 1
        def f(x): return x + a.p
        """,
        *("k = 2; del a.p", "a.p = 3"),
    ),
    "descriptor": (
        """
        class D:
            def __get__(self, instance, owner): return self.k + instance.m
        d = Plain.p = D(); d.k = o.m = 1
        def f(x): return x + o.p
        """,
        *("d.k = 2", "o.m = 3"),
    ),
    "special methods": (
        """
        class A:
            def __getattr__(self, name): return self.items[name]
            def __getitem__(self, key): return self.items[key]
            def __call__(self, x): return x * self.items['m']
        a = A(); a.items = {'k': 1, 'm': 2}
        def f(x): return a(x) + a.k * a['k']
        """,
        *("a.items['k'] = 2", "a.items['m'] = 3", "a.k = 4", "A.__call__ = lambda self, x: x"),
    ),
    "array protocol": (
        """
        class A:
            def __array__(self, dtype=None, copy=None): return np.float32([self.k])
        a = A(); a.k = 1
        def f(x): return x + a
        """,
        "a.k = 2",
    ),
    "absent attribute": (
        """
        def f(x):
            try: return x + o.k
            except AttributeError: return x + hasattr(o, 'm')
        """,
        *("Plain.m = 0", "o.k = 2"),
    ),
    "instance dict": ("o.k = 1\ndef f(x): return x + sum(o.__dict__.values())", "o.m = 2"),
    "function attribute": ("def g(): return g.k\ng.k = 1\ndef f(x): return x + g()", "g.k = 2"),
    "module": (
        """
        m = types.ModuleType('elsewhere')
        exec('k = j = 1\\ndef g(x): return x * k', vars(m))
        def f(x): return m.g(x) + (lambda module: module.j)(m)
        """,
        *("m.k = 2", "m.j = 3", "m.g = abs"),
    ),
    "import": (
        """
        m = sys.modules[__name__ + 'm'] = types.ModuleType('m'); m.k = 1
        exec(f'def f(x):\\n from {__name__}m import k\\n return x + k')
        """,
        "m.k = 2",
    ),
    "dict": (
        "d = {'k': 1}\ndef f(x): return x + d['k'] + d.get('m', 0) * len(d)",
        *("d['k'] = 2", "d['m'] = 3", "d['n'] = 0"),
    ),
    "order of a dict": ("d = {1: 0, 2: 0}\ndef f(x): return x + next(iter(d))", "d[1] = d.pop(1)"),
    "list": ("s = [1, 2]\ndef f(x): return x + s[-1]", "s[1] = 3", "s.append(4)", "s = (5,)"),
    "list of objects": (
        "o.k = 1; s = [(o, [1])]\ndef f(x): return x + sum(p.k * q[0] for p, q in s)",
        *("o.k = 2", "s[0][1][0] = 3", "s.append(s[0])"),
    ),
    "other collections": (
        """
        s, q, d = {1}, collections.deque([1]), collections.Counter('a')
        t = collections.namedtuple('T', 'items')([1])
        def f(x): return x + (2 in s) + sum(q) + d['b'] + t.items[0]
        """,
        *("s.add(2)", "q.append(2)", "d['b'] += 1", "t.items[0] = 5"),
    ),
    "identity": (
        "p, q = object(), object(); mode = p\ndef f(x): return x + (mode is q) + (o is None)",
        *("mode = q", "o = None"),
    ),
    "enum": (
        "M = enum.Enum('M', 'A B'); m = M.A\ndef f(x): return x + m.value * (m is M.B)",
        "m = M.B",
    ),
    "callables": (
        """
        class A:
            def get(self): return self.k
        a = A(); a.k = 1; table = {'k': 1}; sizes = [1]
        g, h, p, r = a.get, table.get, functools.partial(sum, sizes), weakref.ref(o); o.j = 1
        def f(x): return x + g() + h('k') + p() + r().j
        """,
        *("a.k = 2", "table['k'] = 3", "sizes.append(4)", "o.j = 5", "g = int"),
    ),
    "decorated": (
        """
        def scaled(by):
            return lambda g: functools.wraps(g)(lambda x: g(x) * by[0])
        @scaled(by := [2])
        def f(x): return x + k
        k = 1
        """,
        *("k = 2", "by[0] = 3"),
    ),
    "called by NumPy": (
        "k = 1\ndef f(x): return x + np.fromfunction(lambda i: i * k, (4,), dtype='f4')",
        "k = 2",
    ),
    "generator": ("k = 1\ndef g(): yield k\ndef f(x): return x + [*g()][0]", "k = 2"),
    "context manager": (
        """
        @contextlib.contextmanager
        def g(): yield k
        k = 1
        def f(x):
            with g() as n, np.errstate(all='ignore'): return x + n
        """,
        "k = 2",
    ),
    "clock in a branch not taken": (
        "import time\nk = 1\ndef f(x): return x + (time.time() if k < 0 else k)",
        "k = 2",
    ),
    "replaced for a while": (
        """
        p = Plain(); p.k = o.k = 1
        def g(): return o.k
        def f(x):
            global o
            old, o = o, p
            k, o = g(), old
            return x + k
        """,
        "p.k = 2",
    ),
    "new special method": ("def f(x): return x + bool(o)", "Plain.__bool__ = lambda self: False"),
    "new bases": (
        "class A: k = 1\nclass B(A): pass\nPlain.k = 2; b = B()\ndef f(x): return x + b.k",
        "B.__bases__ = (Plain,)",
    ),
    "metaclass": (
        "class M(type): k = 1\nclass A(metaclass=M): pass\ndef f(x): return x + A.k",
        *("M.k = 2", "A.k = 3"),
    ),
    "fields of a function": (
        "def g(k=1): pass\ndef f(x): return x + g.__defaults__[0] + len(g.__name__)",
        *("g.__defaults__ = (2,)", "g.__name__ = 'longer'"),
    ),
    "log": ("s, log = [], logging.Logger('l')\ndef f(x):\n s.append(x); log.info('')\n return x",),
    "class body": ("k = 1\ndef f(x):\n class A: m = k\n return x + A.m", "k = 2"),
    "environment": (
        "os.environ[__name__] = '1'\ndef f(x): return x + int(os.environ[__name__])",
        "os.environ[__name__] = '2'",
    ),
    "nested": (
        """
        class A:
            @jit
            def g(self, x): return x * self.k
        a = A(); a.k = j = m = 1; inner, bound = jit(lambda x: x + j), a.g
        def f(x): return inner(a.g(x)) + jit(lambda y: y * m)(x) + bound(x)
        """,
        *("a.k = 2", "j = 3", "m = 4", "inner = jit(lambda x: -x)"),
    ),
    "branch on a float": (
        "k = 0.25\ndef f(x): return x * k if k < 1 else x - k",
        *("k = 0.5", "k = 0.75", "k = 1.5", "k = 2.5", "k = 0.125"),
    ),
    "passed float": ("k = 0.25\ndef f(x): return x * k", "k = 0.5", "k = 0.75", "k = 3", "k = 1.5"),
    "float that is also a literal": (
        "k = 0.25\ndef f(x): return fv.nn.where(x > 1, k, 0.5)",
        *("k = next(c for c in plain.__code__.co_consts if c == 0.5)", "k = 0.75"),
    ),
    "float in two places": (
        "j = k = 0.25\ndef f(x): return fv.nn.where(x > 1, j, k)",
        *("j = k = 0.5", "j = 0.75", "k = 1.5"),
    ),
    "float as an attribute too": (
        "k = 0.25\ndef f(x): return fv.nn.clip(x, 0, k) + k",
        *("k = 0.5", "k = 1.5"),
    ),
    "float given to NumPy too": (
        SMALL + "k = 0.25\ndef g(y): return y * k\ndef f(x): return g(x) + g(a)",
        *("k = 0.5", "k = 1.5"),
    ),
    "quantized": (
        "q = fv.Quantized(np.int8([1, 2, 3, 4]), 0.5)\ndef f(x): return x + fv.nn.dequantize(q)",
        *("q.codes[0] = 9", "q.codes[1] = 9", "q = fv.Quantized(q.codes, 2)"),
    ),
    "filter kernel": (
        "a = np.ones((3, 3), 'f4')\ndef f(x): return fv.cv.filter2d(x, a)",
        *("a[0] = 2", "a[1] = 3"),
    ),
    "weights that NumPy reads too": (
        "w = np.eye(4, dtype='f4')\ndef f(x): return fv.nn.dense(x, w) / w.max()",
        "w += 1",
    ),
    "weights that are an operand too": (
        "w = np.eye(4, dtype='f4')\ndef f(x): return fv.nn.dense(x, w)[:, None] + w",
        "w += 1",
    ),
    "computed weights": (
        "w = np.eye(4, dtype='f4')\ndef f(x): return fv.nn.dense(x, w * 2)",
        *["w += 1"] * 5,
    ),
    "matrix": ("w = np.eye(4, dtype='f4')\ndef f(x): return x @ w", "w += 1", "w += 1"),
    "made writable": (
        LARGE + "a.flags.writeable = False\ndef f(x): return x + a",
        "a.flags.writeable = True; a += 1",
        "a += 1",
    ),
    "read-only view": (
        "memory = bytearray(32768)\na = np.frombuffer(memoryview(memory).toreadonly(), 'u1')\n"
        "def f(x): return x + a.reshape(-1, 1, 4)",
        "memory[0] = 1",
    ),
}
ARRAY_USES = {
    "passed": "x - a",
    "converted": "x - a.astype('f2')",
    "sliced": "x - a[1:3, None] * a[::-2].sum()",
    "reduced": "x / a.max() + a",
    "in a helper": "(lambda b: x * b)(a)",
    "in a loop": "sum(y + a for y in (x, np.float32(1)))",
    "in a list": "x + fv.nn.concatenate([a, a])[1]",
    "folded": "x + fv.nn.relu(a)",
    "measured": "x * a.shape[-1] * a.ndim",
    "returned": "a",
}
for size, array in {"small": SMALL, "large": LARGE}.items():
    for use, expression in ARRAY_USES.items():
        GUARDED[f"{size} array, {use}"] = (
            f"{array}def f(x): return {expression}",
            *("a += 1", "a[1] = 9", "a = a[::-1] * 2", "a[2] = 30", "a = a[..., None, :]"),
        )

UNGUARDED = {
    "counter": ("k = 0\ndef f(x):\n global k\n k += 1\n return x + k", "k = 0", "k = 0"),
    "attribute counter": ("o.k = 0\ndef f(x):\n o.k += 1\n return x + o.k", "o.k = 0"),
    "growing list": ("s = []\ndef f(x):\n s.append(0)\n return x + len(s)", "s.clear()"),
    "list that a helper reads": (
        "s = []\ndef g(): return len(s)\ndef f(x):\n s.append(0)\n return x + g()",
    ),
    "list that is read from its end": (
        "s = [0]\ndef f(x):\n s.append(0)\n return x + s[-2]",
        "s[-1] = 5",
    ),
    "tensors that a helper reads": (
        "s = []\ndef g(): return sum(s)\ndef f(x):\n s.append(x[-1])\n return x + g()",
    ),
    "base of a view": (SMALL + "v = a[:1]\ndef f(x): return x + v.base[1]", "a[1] = 5"),
    "function in a ufunc": (
        "s = [1]; u = np.frompyfunc((lambda s: lambda n: n * s[0])(s), 1, 1)\n"
        "def f(x): return x + u(2)",
        "s[0] = 2",
    ),
    "array counter": (LARGE + "def f(x):\n y = x + a\n a[0] += 1\n return y", "a[0] = 0"),
    "weights that decay": (
        "w = np.eye(4, dtype='f4')\ndef f(x):\n w[0] *= 0.5\n return fv.nn.dense(x, w)",
    ),
    "swapped buffers": (
        SMALL + "b = a.copy()\ndef f(x):\n global a, b\n a, b = b, a\n return x + a",
        "a += 1",
    ),
    "running mean": (
        "o.mean = None\ndef f(x):\n o.mean = x[0] if o.mean is None else (o.mean + x[-1]) / 2\n"
        " return x - o.mean",
        "o.mean = o.mean * 2",
    ),
    "last frames": (
        "q, d = collections.deque(maxlen=3), {}\ndef f(x):\n q.append(x[-1] + len(q))\n"
        " d['sum'] = sum(q) + d.get('sum', 0)\n return d['sum']",
        "q[0] += 1; d['sum'] *= 2",
    ),
    "tensor in a cell": (
        """
        def make(last=np.float32(0)):
            def f(x):
                nonlocal last
                old, last = last, x[-1] + last
                return x - old
            return f
        f = make()
        """,
    ),
    "iterator": ("c = itertools.count()\ndef f(x): return x + next(c)",),
    "generator object": ("c = (n for n in range(99))\ndef f(x): return x + next(c)",),
    "random": ("r = random.Random(0)\ndef f(x): return x + r.randint(0, 99)",),
    "NumPy's random": ("r = np.random.default_rng(0)\ndef f(x): return x + r.random(4, 'f4')",),
    "builtin in a loop": (
        "o.k = 1\ndef f(x):\n for _ in range(99):\n  y = x + vars(o)['k']\n return y",
        "o.k = 2",
    ),
    "builtin called by another": (
        "o.k = 1\ndef f(x): return x + sum(map(getattr, [o], 'k'))",
        "o.k = 2",
    ),
    "warm builtin": (
        "o.k = 1\ndef g(n): return getattr(o, n)\n[g('k') for _ in range(999)]\n"
        "def f(x): return x + g('k')",
        "o.k = 2",
    ),
    "computed name": ("o.k = 1; n = 'k'\ndef f(x): return x + getattr(o, n)", "o.k = 2"),
    "attrgetter": ("o.k = 1; g = operator.attrgetter('k')\ndef f(x): return x + g(o)", "o.k = 2"),
    "format string": ("o.k = 1\ndef f(x): return x + int('{0.k}'.format(o))", "o.k = 2"),
    "globals": ("k = 1\ndef f(x): return x + globals()['k'] + eval('k')", "k = 2"),
    "class pattern": (
        "o.k = 1\ndef f(x):\n match o:\n  case Plain(k=k): return x + k",
        "o.k = 2",
    ),
    "cached object": (
        "g = functools.cache(Plain); g().k = 1\ndef f(x): return x + g().k",
        "g().k = 2",
    ),
    "copied object": ("o.k = 1\ndef f(x): return x + copy.deepcopy(o).k", "o.k = 2"),
    "compared namespace": (
        "p, q = types.SimpleNamespace(k=1), types.SimpleNamespace(k=1)\n"
        "def f(x): return x + (p == q)",
        "p.k = 2",
    ),
    "thread-local": ("t = threading.local(); t.k = 1\ndef f(x): return x + t.k", "t.k = 2"),
    "context variable": (
        "v = contextvars.ContextVar('v'); v.set(1)\ndef f(x): return x + v.get()",
        "v.set(2)",
    ),
    "bytearray": ("b = bytearray(1)\ndef f(x): return x + b[0]", "b[0] = 2"),
    "masked array": (
        "a = np.ma.array([1, 2], mask=False)\ndef f(x): return x + int(a.sum())",
        "a.mask[0] = True",
    ),
    "level of a logger": (
        "log = logging.Logger('l')\ndef f(x): return x + log.level",
        "log.setLevel(10)",
    ),
}

SHAPES = [np.arange(rows * 4, dtype="f4").reshape(rows, 4) for rows in (1, 1, 1, 2, 1)]


class Twins:
    """Two copies of a module, in one of which `f` and whatever asks for `jit` are jitted."""

    def __init__(self, source):
        self.scopes = []
        for name, jit in ("plain_twin", lambda f: f), ("jitted_twin", fv.jit):
            self.scopes.append(scope := {"__name__": name, "jit": jit})
            exec(PRELUDE + textwrap.dedent(source), scope)
            scope["plain"], scope["entry"] = scope["f"], jit(scope["f"])

    def change(self, statement):
        for scope in self.scopes:
            exec(statement, scope)

    def compare(self, x, note=""):
        expected, found = (scope["entry"](x) for scope in self.scopes)
        np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=note)


@pytest.fixture(autouse=True)
def _leave_no_trace(monkeypatch):
    for name in ("plain_twin", "jitted_twin"):
        monkeypatch.setenv(name, "")
        monkeypatch.setitem(sys.modules, name + "m", types.ModuleType(name))


@pytest.fixture
def recordings(monkeypatch):
    """A list that grows whenever the Python of the function named `f` or `<lambda>` runs."""
    made, record = [], SignatureCache.record

    def counting(cache, function, *rest):
        made.extend([function] * (function.__module__.endswith("twin")))
        return record(cache, function, *rest)

    monkeypatch.setattr(SignatureCache, "record", counting)
    return made


@pytest.mark.parametrize("name", [*GUARDED, *UNGUARDED])
def test_each_change_takes_effect_on_the_next_call(name, recordings):
    source, *changes = (GUARDED | UNGUARDED)[name]
    with fv.options(backends="reference"):
        twins = Twins(source)
        for change in ["", *changes]:
            twins.change(change)
            for x in SHAPES:
                before = len(recordings)
                twins.compare(x[:1] if "array," in name else x, change)
            assert name in UNGUARDED or len(recordings) == before, "the guards never pass"


@pytest.mark.parametrize(
    "reading",
    [
        "np.random.rand()",
        "np.random.default_rng().random()",
        "random.random()",
        "os.urandom(6)[0] + random.SystemRandom().random()",
        "__import__('time').perf_counter_ns() % 999983",
        "datetime.datetime.now().microsecond",
        "len(path.read_text())",
        "len(np.fromfile(path, 'u1'))",
    ],
)
def test_the_world_outside_is_read_at_each_call(reading, tmp_path):
    scope = {"path": (path := tmp_path / "file")}
    exec(f"{PRELUDE}import datetime\ndef f(x): return x + {reading}", scope)
    function, results = fv.jit(scope["f"], backends="reference"), set()
    for length in range(4):
        path.write_text("a" * length)
        results.add(function(np.zeros(1)).item())
    assert len(results) == 4


EVERYTHING = """
    @dataclasses.dataclass
    class Layer:
        gain: float
        shift: np.ndarray
        bias = 1
        @property
        def doubled(self): return self.gain * 2
        @jit
        def __call__(self, x): return x * self.gain + self.shift + self.bias
    layers = [Layer(0.5, np.zeros(4, 'f4')), Layer(1.5, np.ones(4, 'f4'))]
    settings = {'level': 0.5, 'steps': 1}
    big = np.ones((2048, 1, 4), 'f4')
    o.mask = np.ones(4, 'f4')
    def helper(x, extra=[0]): return x + extra[0]
    def f(x):
        y = layers[0](x) * o.mask
        for layer in layers[1:]:
            y = layer(y) - layer.doubled
        if settings['steps'] > 2:
            y = y * big[0].max()
        return helper(y * settings['level']) + big
"""
CHANGES = [
    "layers[{n} % len(layers)].gain = {x}",
    "layers[0].gain = layers[-1].gain",
    "layers[0].gain = settings['level']",
    "layers[{n} % len(layers)].shift[{n}] = {x}",
    "layers[-1].shift = np.full(4, {x}, 'f4')",
    "layers[0].shift = o.mask",
    "layers[0].bias = {n}",
    "Layer.bias = {x}",
    "layers.reverse()",
    "layers[1:] = [Layer({x}, o.mask.copy())] * ({n} % 2)",
    "settings['level'] = {x}",
    "settings['steps'] = {n}",
    "big[{n}] = {x}",
    "big = big[::-1].copy()",
    "o.mask[{n}] = {x}",
    "o.mask = big[{n}, 0]",
    "helper.__defaults__[0][0] = {n}",
    "helper = lambda x, extra=[{n}]: x - extra[0]",
]


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_between_calls(seed):
    """The first seeds run on the CPU, where native code replays the calls."""
    choose, done = random.Random(seed), []
    with fv.options(backends="cpu" if seed < 2 else "reference"):
        twins, changes = Twins(EVERYTHING), choose.sample(CHANGES, 6)
        for _ in range(40):
            done.append(
                choose.choice(changes).format(n=choose.randrange(4), x=choose.randrange(9) / 4)
            )
            twins.change(done[-1])
            for _ in range(choose.randint(0, 4)):
                twins.compare(choose.choice(SHAPES), "\n".join(done))


def under_a_tracer(call):
    def trace(frame, event, argument):
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
        assert sys.gettrace() is trace
    finally:
        sys.settrace(previous)


def under_a_profiler(call):
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        call()
        afterwards()
    assert afterwards.__code__ in [each.code for each in profile.getstats()]


def at_a_debugger_s_prompt(call):
    output, previous = StringIO(), sys.gettrace()
    debugger = pdb.Pdb(stdin=StringIO("p call() or 'done'\nc\n"), stdout=output, nosigint=True)
    try:
        debugger.run("pass", {"call": call})
    finally:
        sys.settrace(previous)
    assert "'done'" in output.getvalue(), output.getvalue()


@pytest.mark.parametrize("tool", [under_a_tracer, under_a_profiler, at_a_debugger_s_prompt])
def test_tools_that_watch_the_interpreter(tool):
    source, *changes = GUARDED["property"]
    with fv.options(backends="reference"):
        twins = Twins(source)
        for change in ["", *changes]:
            twins.change(change)
            tool(lambda: twins.compare(SHAPES[0]))

"""`install` and `foveal exec`, each in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

import foveal as fv

EXEC = ("-m", "foveal", "exec")
INSTALL = "import foveal as fv; fv.interop.install()\n"


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that holds the files given by name."""

    def run(*arguments, files=(), env=(), **settings):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        command, env = [sys.executable, *arguments], os.environ | dict(env)
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, **settings
        )

    return run


def printed(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


EVERY_NAME = """
import importlib.metadata, importlib.util

for name in ("onnxruntime", "ai_edge_litert", "tflite_runtime"):
    assert "foveal" in importlib.util.find_spec(name).origin
    stated = importlib.metadata.version(name.upper().replace("_", "-"))
    assert stated == __import__(name).__version__
assert importlib.util.find_spec("ai_edge_litert.interpreter")
assert not importlib.util.find_spec("onnxruntime.training")

import onnxruntime, tflite_runtime.interpreter as tflite
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from foveal.interop import litert, onnxruntime as drop_in

assert onnxruntime is drop_in
assert tflite.Interpreter is Interpreter is litert.Interpreter
assert CompiledModel is litert.CompiledModel
try:
    onnxruntime.InferenceSession("absent.onnx")
except NoSuchFile:
    print("caught")
"""


def test_every_name_leads_to_a_drop_in_even_with_an_engine_beside_the_script(python):
    files = {"app.py": EVERY_NAME, "onnxruntime.py": "raise SystemExit('the real engine')"}
    assert printed(python(*EXEC, "app.py", files=files)) == ["caught"]


def test_no_engine_need_be_installed(python, tmp_path):
    (site := tmp_path / "site").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("onnxruntime", "ai_edge_litert")):
            (site / entry.name).symlink_to(entry)
    env = {"PYTHONPATH": os.pathsep.join([str(Path(fv.__file__).parents[1]), str(site)])}
    assert "ModuleNotFoundError" in python("-S", "-c", "import onnxruntime", env=env).stderr
    assert printed(python("-S", "-c", INSTALL * 2 + EVERY_NAME, env=env)) == ["caught"]


def test_an_installed_engine_supplies_its_tools_but_computes_nothing(python):
    code = """
        import sys
        from ai_edge_litert import schema_py_generated
        from onnxruntime.quantization import quant_utils
        print(schema_py_generated.ModelT.__name__, quant_utils.InferenceSession.__module__)
        print(*[m for m in sys.modules.values() if "pybind11_state.c" in str(m)])
    """
    done = python(*EXEC, "app.py", files={"app.py": code})
    assert printed(done) == ["ModelT", "foveal.interop.onnxruntime.session"]


def test_an_engine_that_was_imported_earlier_is_replaced_with_a_warning(python):
    done = python("-c", f"import onnxruntime as real\n{INSTALL}{EVERY_NAME}\nprint(real.__name__)")
    assert printed(done) == ["caught", "onnxruntime"]
    assert "onnxruntime is imported already" in done.stderr


CHILDREN = """
import multiprocessing, subprocess, sys

CODE = "import importlib.util as u; print('foveal' in u.find_spec('onnxruntime').origin)"

if __name__ == "__main__":
    {first}
    for method in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context(method).Process(target=exec, args=[CODE, {{}}])
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", CODE])
"""


@pytest.mark.parametrize(("command", "first"), [(EXEC, ""), ((), INSTALL)], ids=["exec", "install"])
def test_child_processes_get_the_drop_ins(python, command, first):
    answers = printed(python(*command, "app.py", files={"app.py": CHILDREN.format(first=first)}))
    assert len(answers) >= 2 and set(answers) == {"True"}


def test_a_child_without_foveal_is_left_alone(python, tmp_path):
    printed(python("-m", "venv", "--without-pip", "other"))
    other = min(tmp_path.glob("other/*/python*"))
    code = f"""
        import os, subprocess
        ours = os.environ["PYTHONPATH"].split(os.pathsep)[0]
        subprocess.run([{str(other)!r}, "-c", "import onnxruntime"], env={{"PYTHONPATH": ours}})
    """
    files = {"app.py": code, "onnxruntime.py": "print('its own')"}
    done = python(*EXEC, "app.py", files=files)
    assert (done.stdout, done.stderr) == ("its own\n", "")


REPORT = """
import json, sys
seen = sys.argv, sys.path, __name__, globals().get("__file__"), __package__, sys.stdin.read()
print(json.dumps([*seen, "numpy" in sys.modules, "typer" in sys.modules]))
raise {ending}
"""


@pytest.mark.parametrize(
    ("start", "ending"),
    [
        (["tool/__main__.py"], "SystemExit(7)"),
        (["tool"], "SystemExit('a complaint')"),
        (["-m", "tool"], "SystemExit"),
        (["tool/__main__.py"], "KeyError(1)"),
        (["-c", REPORT.format(ending="SystemExit")], ""),
        (["absent.py"], ""),
    ],
    ids=["script", "folder", "module", "exception", "code", "absent"],
)
def test_an_app_sees_and_ends_as_it_does_under_python(python, start, ending):
    arguments = [*start, "--help", "-m", "--", "--version", "", "two words"]
    files = {"tool/__main__.py": REPORT.format(ending=ending)}
    ours, theirs = (python(*first, *arguments, files=files, input="typed") for first in (EXEC, ()))
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr == theirs.stderr
    assert start == ["absent.py"] or json.loads(ours.stdout)[5:] == ["typed", False, False]


def test_the_launcher_imports_neither_numpy_nor_the_other_commands(python):
    imports = python("-X", "importtime", *EXEC, "-c", "pass").stderr
    assert "foveal.cli.launching" in imports
    assert "numpy" not in imports and "typer" not in imports


def test_threads_that_import_at_once_all_get_the_drop_in(python):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def name(_):
            import onnxruntime
            return onnxruntime.InferenceSession.__name__
        print(*ThreadPoolExecutor(4).map(name, range(4)))
    """
    assert printed(python(*EXEC, "app.py", files={"app.py": code})) == ["InferenceSession"] * 4


def test_the_users_own_sitecustomize_still_runs(python, tmp_path):
    files = {"own/sitecustomize.py": "MARK = 'mine'"}
    path = os.pathsep.join([str(tmp_path / "own"), str(Path(fv.__file__).parents[1])])
    code = "import sitecustomize, onnxruntime; print(sitecustomize.MARK, onnxruntime.__name__)"
    done = python(*EXEC, "-c", code, files=files, env={"PYTHONPATH": path})
    assert printed(done) == ["mine", "foveal.interop.onnxruntime"]


def test_an_installed_command_is_an_app_too(python):
    files = {
        "test_it.py": "import onnxruntime\ndef test(): assert 'foveal' in onnxruntime.__name__"
    }
    assert "passed" in printed(python(*EXEC, "pytest", "-q", "test_it.py", files=files))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows sends Ctrl-C to whole consoles")
def test_ctrl_c_reaches_the_app_once():
    code = "import time\ntry: print(flush=True); time.sleep(60)\nfinally: print('tidied')"
    with subprocess.Popen(
        [sys.executable, *EXEC, "-c", code],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as app:
        app.stdout.readline()
        app.send_signal(signal.SIGINT)
        assert app.stdout.read() == b"tidied\n"
    assert app.returncode == -signal.SIGINT


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), ([], 2), (["-I", "app.py"], 2)])
def test_its_own_usage(foveal, arguments, status):
    outcome = foveal("exec", *arguments)
    assert outcome.status == status
    assert "foveal exec [OPTIONS]" in "".join(outcome.lines + outcome.complaints)

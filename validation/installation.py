"""Install the last commit as users do, and run `longmix demo` outside the checkout.

    python validation/installation.py --python python3.11 python3.13

Each Python gets a new environment, which is made read-only, with no home folder to keep compiled code in. From a
built wheel, the demo must compile as it goes. From a git URL, `longmix compile` runs first, and then the demo and
the further models must compile nothing. Root can write anywhere, so under root they run as "nobody", who must be
able to run the given Pythons. This takes several minutes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SIGNS = (
    "Joint mixed model of bun and creatinine",
    "Their risk within a year",
    "Bayesian mixed model of egfr",
)
COMPILING = "compiling for this machine"
# Every kind of model that both engines take, on other data than those of `longmix compile`.
FURTHER_MODELS = """
import longmix
from posterior_agreement import KINDS, cohort

data = cohort(120, seed=1)
for kind, (formula, model) in KINDS.items():
    rows = data[data["entry"] < data["exit"]] if kind == "late entry" else data
    rows = rows.dropna(subset="followed") if "event" in model else rows
    longmix.fit(formula, rows, **model).summary()
    longmix.sample(formula, rows, **model, warmup=50, draws=50, seed=1, progress=False).summary()
"""
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", nargs="+", default=[sys.executable], help="the interpreters to try")
    for python in parser.parse_args().python:
        with tempfile.TemporaryDirectory() as folder:
            check(python, Path(folder))


def check(python, folder):
    folder.chmod(0o755)
    venv, source = folder / "venv", folder / "source"
    run(python, "-m", "venv", venv)
    pip, version = [venv / "bin/python", "-m", "pip"], run(venv / "bin/python", "--version").strip()

    run("git", "clone", ROOT, source)
    run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
    shutil.rmtree(source)
    run(*pip, "install", "--no-compile", *folder.glob("longmix-*.whl"))
    with read_only(venv, folder / "first", f"{version}, wheel") as as_user:
        if COMPILING not in demo(as_user, folder / "first") or list(package(venv).rglob("*.nbc")):
            sys.exit("The install was not read-only, or it came with compiled code.")

    reinstall(pip, venv)
    with timed(f"{version}, longmix compile"):
        print(run(venv / "bin/longmix", "compile", cwd=folder, env={"PATH": os.defpath}), end="")
    with read_only(venv, folder / "second", f"{version}, git URL, compiled") as as_user:
        shutil.copy(ROOT / "validation/posterior_agreement.py", folder / "second")
        if COMPILING in demo(as_user, folder / "second") + as_user("python", "-c", FURTHER_MODELS):
            sys.exit("`longmix compile` left something out.")


def reinstall(pip, venv):
    """From the git URL, with nothing left of what the last run compiled."""
    installed = package(venv)
    run(*pip, "uninstall", "--yes", "longmix")
    shutil.rmtree(installed, ignore_errors=True)
    run(*pip, "install", f"git+{ROOT.as_uri()}")


def package(venv):
    return next(venv.glob("lib/python*/site-packages/longmix"))


@contextmanager
def read_only(venv, work, label):
    """Gives a function that runs one of the install's programs in `work`, as a user who can write only there."""
    work.mkdir()
    work.chmod(0o777)
    user = NOBODY if os.geteuid() == 0 else {}
    environment = {"PATH": os.defpath, "HOME": str(venv / "no-home")}
    run("chmod", "-R", "a+rX,a-w", venv)
    try:
        with timed(label):
            yield lambda name, *rest: run(venv / "bin" / name, *rest, cwd=work, env=environment, **user)
    finally:
        run("chmod", "-R", "u+w", venv)


@contextmanager
def timed(label):
    before = os.times()
    yield
    now = os.times()
    cpu = now.children_user + now.children_system - before.children_user - before.children_system
    print(f"{label}: passed, in {now.elapsed - before.elapsed:.0f} s, with {cpu:.0f} s of CPU", flush=True)


def demo(as_user, work):
    printed = as_user("longmix", "demo")
    reports = [file for file in work.glob("*.html") if file.stat().st_size]
    if not reports or not all(sign in printed for sign in SIGNS):
        sys.exit(f"The demo did not give its models, a risk and a report.\n{printed}")
    return printed


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}")
    return done.stdout


if __name__ == "__main__":
    main()

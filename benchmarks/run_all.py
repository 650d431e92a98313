"""Regenerate every figure in the docs, by running the other scripts here one at a time.

It takes over an hour, needs R (`feedercast setup-r`) and the real data, and an idle machine.
Each script's tables are printed, and saved in --out. glinternet and adelie are omitted unless
named. Chronos-2 is looked for in this Python unless --chronos names another.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

# Each script, and the options of this one that it takes.
SCRIPTS = {
    "accuracy": ("data",),
    "ablation": ("data",),
    "leads": ("data",),
    "overloads": ("data",),
    "drift": ("data",),
    "faults": ("data",),
    "article": ("data",),
    "outliers": ("data",),
    "gaps": ("data",),
    "cost": ("data", "chronos"),
    "solver": ("data",),
    "against_r": ("data",),
    "textbook": (),
    "group_lasso": ("rscript", "r-library", "adelie"),
    "inference": (),
    "reading": (),
    "fleet": (),
    "network": ("data",),
    "interfaces": (),
}


def parse_arguments() -> argparse.Namespace:
    """Parse the command line, and check `--data` if a selected script reads it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument("--chronos", metavar="PYTHON", help="a Python that can run Chronos-2")
    parser.add_argument("--rscript", help="an Rscript that can load glinternet")
    parser.add_argument("--r-library", help="the library that holds glinternet, if not R's own")
    parser.add_argument("--adelie", metavar="PYTHON", help="a Python that can import adelie")
    arguments = parser.parse_args()
    if any("data" in SCRIPTS[name] for name in arguments.only) and not arguments.data.is_dir():
        parser.error(f"--data must be a directory, not {arguments.data}.")
    return arguments


def run_script(name: str, arguments: argparse.Namespace) -> bool:
    """Run the script `name`, and return whether it succeeded. Only then is its output saved."""
    command = [sys.executable, "-u", str(Path(__file__).with_name(f"{name}.py"))]
    for option in SCRIPTS[name]:
        if value := getattr(arguments, option.replace("-", "_")):
            command += [f"--{option}", str(value)]
    print(f"\n## {name}\n", flush=True)
    start_seconds, lines = time.perf_counter(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    print(f"\nThat took {(time.perf_counter() - start_seconds) / 60:.1f} minutes.")
    if process.returncode == 0:
        (arguments.out / f"{name}.md").write_text("".join(lines), encoding="utf-8")
    return process.returncode == 0


def main() -> None:
    """Run each selected script, and exit with an error if any failed."""
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if failed := [name for name in arguments.only if not run_script(name, arguments)]:
        raise SystemExit(f"These scripts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

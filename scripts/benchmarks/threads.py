"""The output must not depend on the number of threads."""

from dataclasses import replace

from . import inputs
from .timing import Bench, BenchmarkError

MANY = 8


def report(bench: Bench) -> None:
    runs = [("list", inputs.llvm()), ("check", inputs.xfs()), ("unwind", inputs.LIBC), ("depth", inputs.LIBC)]
    for command, path in runs:
        job = bench.callframe(command, "--format", "json", path, proof='"schema":1')
        one, many = (replace(job, command=["env", f"RAYON_NUM_THREADS={n}", *job.command]) for n in (1, MANY))
        if one.output() != many.output():
            raise BenchmarkError(f"{one} and {many} print different results")
    compared = ", ".join(f"`{command}` {path.name}" for command, path in runs)
    print(f"The output is the same with 1 thread and with {MANY}: {compared}.")

"""Time and memory at ten times the input."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from . import inputs
from .timing import Bench, Job, print_heading, print_row

FUNCTIONS = 10_000
BLOCKS = 10_000
BLOCKS_IN_A_STEP = 2


def _function(number: int, steps: int) -> str:
    """A function with a frame, whose steps each branch round a call and a store. Every eighth closes a loop."""
    lines = [f".globl f{number}", f".type f{number}, @function", f"f{number}: push %rbx", "sub $64, %rsp"]
    lines.append("mov %rdi, %rbx")
    for step in range(steps):
        target = step - 7 if step % 8 == 7 else step + 1
        lines += [f".L{number}_{step}: cmpq ${step}, (%rbx)", f"je .L{number}_{target}"]
        lines += ["mov %rbx, %rdi", "call outside", f"mov %rax, {step % 8 * 8}(%rsp)"]
    lines += [f".L{number}_{steps}: add $64, %rsp", "pop %rbx", "ret", f".size f{number}, . - f{number}", ""]
    return "\n".join(lines)


def _assemble(functions: int, steps: int) -> Path:
    path = inputs.folder("growth") / f"{functions}x{steps}.o"
    source = "".join(_function(number, steps) for number in range(functions))
    subprocess.run(["as", "-o", path], input=source, text=True, check=True)
    return path


def _job(bench: Bench, command: str, path: Path) -> Job:
    """Giving up early would look like good growth, so the output must show that nothing was left undone."""
    proof = {"list": '"frame_size":80,"dynamic":false,"red_zone":0,"complete":true', "check": '"undecided":0'}
    return bench.callframe(command, "--format", "json", path, proof=proof[command])


def report(bench: Bench) -> None:
    shapes: list[tuple[str, int, Callable[[int], Path]]] = [
        ("functions", FUNCTIONS, lambda count: _assemble(count, 8)),
        ("blocks in one function", BLOCKS, lambda count: _assemble(1, count // BLOCKS_IN_A_STEP)),
    ]
    print_heading("job", "cost", "at ten times the size", "growth in time", "growth in memory")
    for unit, count, make in shapes:
        small, large = make(count), make(10 * count)
        for command in ("list", "check"):
            race = bench.race(_job(bench, command, large), _job(bench, command, small))
            memory = race.first.peak_mib / race.second.peak_mib
            print_row(f"`{command}` {count:,} {unit}", race.second, race.first, f"{race.ratio:.1f}", f"{memory:.1f}")
    print()

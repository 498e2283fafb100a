"""Runs generated code on a board that QEMU emulates, or under wasmtime, and measures it.

firmware/driver.c is the other side.
"""

import io
import math
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from converter.artifacts.bundle import Bundle
from converter.execution.cycles.sampling import dearest_first, mix_of, representatives
from converter.execution.cycles.trace import Span, Tracer
from converter.execution.loaded import ERROR_BIT, OutOfPositions, Outputs, is_short, padded
from converter.execution.runners import wasm_host
from converter.execution.runners.base import Stream, back_ends
from converter.execution.runners.image import STACK_BYTES, buffers, build_image, require_tools
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from reactive.lus.ports import frames_in
from reactive.machine import StepPort

PATIENCE_SECONDS = 20.0  # for one call of a small model
_SLOWEST_RATE = 20e6  # emulated instructions per second, on a busy machine
_MOST_PER_ITEM = 300  # instructions for a multiply-add or a byte of the buffers, even in software floats
_YARDSTICK = 2000  # instructions that the driver times first, to prove the counter's rate
_MOST_FLUSHES = 1 << 16
_REPORT = "Do not use this code; please report it with the model."

_Kind = IntEnum("_Kind", "END RESET STEP FLUSH HELLO FAULT OVERRUN ENDLESS PROBE SAVE LOAD SHORT_STEP", start=0)
_RECORD = struct.Struct("<4I")


@dataclass(frozen=True)
class Measurement:
    """One stream, from reset to flush. An instruction count includes passing the call's arguments."""

    instructions: list[int]
    """Of each step."""
    flush_instructions: list[int]
    flash_bytes: int
    """Code, weights and the library functions that they call."""
    state_bytes: int
    scratch_bytes: int
    stack_bytes: int
    """The deepest that any call wrote."""
    cycles: list[int] | None = None
    """An estimate for each step, if one was asked for and the target has timings."""
    traced_instructions: int = 0
    """How many the estimates rest on."""

    @property
    def mean_instructions(self) -> float:
        return sum(self.instructions) / len(self.instructions)

    @property
    def worst_instructions(self) -> int:
        return max(self.instructions)

    @property
    def worst_tick(self) -> int:
        """Counted from 1."""
        return self.instructions.index(self.worst_instructions) + 1

    @property
    def mean_cycles(self) -> float | None:
        return sum(self.cycles) / len(self.cycles) if self.cycles else None

    @property
    def worst_cycles(self) -> int | None:
        return max(self.cycles) if self.cycles else None

    @property
    def worst_cycles_tick(self) -> int | None:
        return self.cycles.index(max(self.cycles)) + 1 if self.cycles else None

    @property
    def ram_bytes(self) -> int:
        """Without the caller's input and output arrays."""
        return self.state_bytes + self.scratch_bytes + self.stack_bytes


@dataclass(frozen=True)
class _Call:
    kind: int
    outputs: Outputs
    instructions: int
    stack_bytes: int
    site: int = 0
    state: bytes = b""


class EmulatedRunner:
    """Builds once. Each `run` or `measure` boots the board afresh."""

    def __init__(self, name: str, conversion: Bundle, files: Mapping[str, bytes]) -> None:
        board = conversion.compiled.target.board
        assert board, "the target has no emulated board"
        self.name, self.board = name, board
        self._conversion, self._program = conversion, conversion.compiled.program
        if self._program.runtime_field and not conversion.options.link:
            problem = "the emulated board has no operating system, so it has neither threads nor OpenCL"
            raise Refusal(problem, "Use --target host for this, or leave out --threads: the outputs are the same.")
        require_tools(self.board.toolchain.compiler, self.board.emulator)
        self._image = build_image(conversion, files, self.board)
        items = conversion.compiled.work.busiest_step + sum(size for _, size, _ in buffers(conversion))
        self._most_instructions = _MOST_PER_ITEM * (items + 1)
        self._shift = self.board.icount_shift(self._most_instructions)

    def run(self, streams: Sequence[Stream]) -> list[list[Outputs]]:
        runs: list[list[Outputs]] = []
        for call in self._execute(streams, watched_stack=0)[1]:
            if call.kind == _Kind.RESET:
                runs.append([])
            elif call.kind == _Kind.STEP or any(output is not None for output in call.outputs):
                runs[-1].append(call.outputs)
        return runs

    def measure(self, stream: Stream, *, cycles: bool = False) -> Measurement:
        """With `cycles`, those are estimated too, if the target has timings."""
        flash, calls = self._execute([stream], STACK_BYTES)
        stack = max(call.stack_bytes for call in calls)
        if stack > STACK_BYTES // 2:  # it may also have written below what is watched
            raise self._failure(f"used more than {STACK_BYTES // 2:,} bytes of stack")
        steps, flushes = ([c.instructions for c in calls if c.kind == kind] for kind in (_Kind.STEP, _Kind.FLUSH))
        measured = Measurement(steps, flushes, flash, self._program.state_bytes, self._program.scratch_bytes, stack)
        if not cycles or not self._program.target.timings:
            return measured
        chosen = representatives(steps, self._period)
        ticks = dearest_first(steps, chosen)
        traced = dict(zip(ticks, self._trace(stream, ticks), strict=False))
        estimates = [round(mix_of(tick, traced).scaled(count)) for tick, count in zip(chosen, steps, strict=True)]
        return replace(measured, cycles=estimates, traced_instructions=sum(traced.values(), Span()).instructions)

    def probe(self, stream: Stream) -> list[list[tuple[int, int]]]:
        """For code that calls the driver's probes: each tick's sites, with the instructions between their probes."""
        ticks: list[list[tuple[int, int]]] = [[]]
        for call in self._execute([stream], 0)[1]:
            if call.kind == _Kind.PROBE:
                ticks[-1].append((call.site, call.instructions))
            elif call.kind == _Kind.STEP:
                ticks.append([])
        return ticks[:-1]

    def trace_probes(self, stream: Stream, probed: list[list[tuple[int, int]]]) -> list[tuple[int, Span]]:
        """Some calls of each site that `probe` saw. The target must have timings."""
        steps = [sum(count for _, count in tick) for tick in probed]
        ticks, covered = [], set[int]()
        for tick in dearest_first(steps, range(len(steps))):
            if (sites := {site for site, _ in probed[tick]}) - covered:
                ticks.append(tick)
                covered |= sites
        records = [site for tick in ticks for site in (*(site for site, _ in probed[tick]), None)]  # and the step's
        spans = zip(records, self._trace(stream, ticks), strict=False)
        return [(site, span) for site, span in spans if site is not None]

    @property
    def _period(self) -> int:
        return math.lcm(*(port.period or 1 for port in self._program.outputs))

    def _trace(self, stream: Stream, ticks: Sequence[int]) -> list[Span]:
        """Replays these ticks, each from the state that it had in the stream. There is a span for each record."""
        wanted, toolchain, timings = set(ticks), self.board.toolchain, self._program.target.timings
        assert timings
        require_tools(toolchain.disassembler)
        commands = [_word(_Kind.RESET)]
        for tick in range(max(ticks) + 1):
            commands += [_word(_Kind.SAVE)] * (tick in wanted) + [self._step(stream[tick])] * (tick < max(ticks))
        saved = [call.state for call in self._emulate(commands)[1] if call.kind == _Kind.SAVE]
        states = dict(zip(sorted(ticks), saved, strict=True))
        with self._folder([_word(_Kind.LOAD) + states[tick] + self._step(stream[tick]) for tick in ticks]) as folder:
            tracer = Tracer(toolchain, timings, folder / "image")
            # Without -icount, which would cut blocks short.
            command, nothing = [*self._emulator(), *tracer.options()], subprocess.DEVNULL
            with subprocess.Popen(
                command, cwd=folder, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE
            ) as process:
                try:
                    assert isinstance(process.stderr, io.BufferedReader)
                    return tracer.spans(process.stderr)[1:]  # the first record is the driver's greeting
                finally:
                    process.kill()

    def _execute(self, streams: Sequence[Stream], watched_stack: int) -> tuple[int, list[_Call]]:
        """The bytes of flash, and every call."""
        commands = []
        for stream in streams:
            commands += [_word(_Kind.RESET), *map(self._step, stream), _word(_Kind.FLUSH)]
        return self._emulate(commands, watched_stack)

    def _step(self, tick: Sequence[Array]) -> bytes:
        ports = self._program.inputs
        words = [_Kind.SHORT_STEP, frames_in(ports, tick)] if is_short(ports, tick) else [_Kind.STEP]
        return b"".join([*map(_word, words), *(padded(port, x).tobytes() for port, x in zip(ports, tick, strict=True))])

    def _emulator(self) -> list[str]:
        command = [self.board.emulator.program, "-M", self.board.machine, *self.board.options, "-kernel", "image"]
        command += ["-nodefaults", "-display", "none", "-nic", "none"]
        return [*command, "-semihosting-config", "enable=on,target=native"]

    @contextmanager
    def _folder(self, commands: Sequence[bytes], watched_stack: int = 0) -> Iterator[Path]:
        """A folder with all that the emulator reads."""
        with tempfile.TemporaryDirectory() as folder:
            limits = struct.pack("<2I", watched_stack, _MOST_FLUSHES)
            Path(folder, "image").write_bytes(self._image)
            Path(folder, "commands").write_bytes(b"".join([limits, *commands, _word(_Kind.END)]))
            yield Path(folder)

    def _emulate(self, commands: Sequence[bytes], watched_stack: int = 0) -> tuple[int, list[_Call]]:
        board, command = self.board, [*self._emulator(), "-icount", f"shift={self._shift},sleep=off"]
        if board.is_wasm:
            command = [sys.executable, "-P", wasm_host.__file__, str(board.counter_hz), str(self._shift)]
        patience = PATIENCE_SECONDS + self._most_instructions / _SLOWEST_RATE
        with self._folder(commands, watched_stack) as folder:
            records, log = folder / "records", folder / "log"
            records.touch()
            with log.open("wb") as sink:
                process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
            if not _wait_while_growing(process, records, patience):
                raise self._failure(f"hung: a call had not returned after {patience:.0f} s")
            if process.returncode:
                raise Refusal(
                    f"{board.emulator.program} failed: {log.read_text(errors='replace').strip()[:1000]}",
                    "Upgrade it; if that does not help, please report this."
                    if board.is_wasm
                    else f"It must be version 7.2 or later, with the board {board.machine}; if so, please report this.",
                )
            return self._parse(io.BytesIO(records.read_bytes()))

    def _parse(self, records: io.BytesIO) -> tuple[int, list[_Call]]:
        per_count = 1e9 / self.board.counter_hz / 2**self._shift
        flash, overhead, tick, calls = 0, 0, 0, list[_Call]()
        while len(record := records.read(_RECORD.size)) == _RECORD.size:
            kind, first, second, third = _RECORD.unpack(record)
            when = f"after {tick} step{'s' * (tick != 1)}"
            match kind:
                case _Kind.END:
                    return flash, calls
                case _Kind.HELLO:
                    flash, overhead = first, round(second * per_count)
                    if abs(third * per_count - overhead - _YARDSTICK) > 10 + 2 * per_count:
                        raise Refusal(
                            f"this QEMU's {self.board.machine} does not count time at the rate of version 7.2's",
                            "Use QEMU 7.2, and please report your version.",
                        )
                case _Kind.PROBE:
                    calls.append(_Call(kind, [], round(second * per_count), 0, site=first))
                case _Kind.SAVE:
                    calls.append(_Call(kind, [], 0, 0, state=records.read(self._program.state_bytes)))
                case _Kind.FAULT:
                    raise self._failure(f"faulted {when}, at address {second:#x} with cause {first:#x}")
                case _Kind.OVERRUN:
                    raise self._failure(f"wrote outside {buffers(self._conversion)[first][0]} {when}")
                case _Kind.ENDLESS:
                    raise self._failure(f"hung: flush had not ended after {_MOST_FLUSHES:,} calls")
                case _ if first >> ERROR_BIT and self._program.max_frames:
                    raise OutOfPositions(self._program.max_frames)
                case _ if first >> ERROR_BIT:
                    raise self._failure(f"reported an error {when}")
                case _:
                    tick = 0 if kind == _Kind.RESET else tick + (kind == _Kind.STEP)
                    ports = enumerate(self._program.outputs)
                    outputs = [_output(port, records) if first >> index & 1 else None for index, port in ports]
                    calls.append(_Call(kind, outputs, max(0, round(second * per_count) - overhead), third))
        raise self._failure("stopped the emulator early")

    def _failure(self, what: str) -> Refusal:
        return Refusal(f"the {self.name} code for {self._program.target.name} {what}", _REPORT)


def emulated_runners(conversion: Bundle) -> list[EmulatedRunner]:
    """One for each back end that the conversion emits. Its target must have a board."""
    runners = []
    for name, kind in back_ends(conversion).items():
        files = (
            replace(conversion, options=replace(conversion.options, emit=(kind,), self_test=False)).unpackaged().files()
        )
        wanted = [conversion.name + suffix for suffix in (".h", ".c" if kind == "c" else ".o")]
        runners.append(EmulatedRunner(name, conversion, {file: files[file] for file in wanted}))
    return runners


def _word(value: int) -> bytes:
    return value.to_bytes(4, "little")


def _output(port: StepPort, records: io.BytesIO) -> Array:
    frames = int.from_bytes(records.read(4), "little")
    array = np.frombuffer(records.read(port.type.nbytes), port.type.dtype).reshape(port.type.static_shape)
    return (array if port.time_axis is None else array[(slice(None),) * port.time_axis + (slice(frames),)]).copy()


def _wait_while_growing(process: "subprocess.Popen[bytes]", file: Path, patience: float) -> bool:
    """Whether the process ended by itself. It is killed once the file stays as it is for `patience` seconds."""
    size = -1
    try:
        while size != (size := file.stat().st_size):
            try:
                process.wait(patience)
                return True
            except subprocess.TimeoutExpired:
                continue
        return False
    finally:
        process.kill()
        process.wait()

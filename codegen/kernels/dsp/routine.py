"""What routines are written with: pointers that walk through memory, and loops that are unrolled as far as pays."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from codegen.kernels.kernel import CYCLES_PER_BYTE, Kernel
from codegen.loops.expr import WORD, Expr, Type, Var, const, load_in_order
from codegen.loops.function import Call, FunctionBuilder

_LOOP_CYCLES = 7  # to load a counter, count, store it and branch
_LONGEST_LOOP = 800  # bytes, so that it fits the 1 KB cache that many chips have before their flash


class Routine(FunctionBuilder):
    """It may use the primitives that `emit.thumb` knows, and loops whose variable it does not read."""

    def __init__(self, k: Kernel, rows: int) -> None:
        """A layer of few `rows` is mostly weights, beside which longer code counts for little."""
        super().__init__()
        self._byte_price = min(rows * k.policy.calls / 2, CYCLES_PER_BYTE) / k.policy.calls
        self.k, self._arguments, self._moved = k, list[Expr](), Counter[Var]()

    def argument(self, value: Expr, name: str) -> Var:
        """A parameter, for which the kernel passes this."""
        self._arguments.append(value)
        return self.parameter(name, value.type)

    def pointer(self, value: Expr, name: str) -> Var:
        """The same, as a variable that can be advanced."""
        return self.variable(self.argument(value, f"{name}_start"), name)

    def call(self, name: str) -> None:
        """Ends it, and calls it from where the kernel stands."""
        self.k.block.append(Call(name, self._arguments, routine=replace(self.finish(name), is_routine=True)))

    def declared(self, type: Type, name: str) -> Var:
        """A variable that is assigned to before it is read."""
        return self.variable(const(0, type), name)

    def at(self, pointer: Var, offset: int) -> Expr:
        """Counted from where the last `advance` left the pointer, whatever `steps` has done since."""
        return pointer + (offset - self._moved[pointer])

    def read(self, pointer: Var, offset: int, name: str) -> Expr:
        return self.let(load_in_order(self.at(pointer, offset), WORD), name)

    def advance(self, pointer: Var, distance: int) -> None:
        if (moved := self.at(pointer, distance)) != pointer:
            self.assign(pointer, moved)
        del self._moved[pointer]

    def steps(self, first: int, stop: int, strides: Mapping[Var, int], size: int, runs: int) -> Iterator[int]:
        """A loop over steps of about `size` bytes, that the model runs `runs` times. Each pointer takes its stride.

        A number that it gives stands for that step and for the ones that later turns put in its place.
        """
        count = stop - first

        def price(unrolled: int) -> float:
            turns, rest = divmod(count, unrolled)
            return (turns > 1) * turns * runs * _LOOP_CYCLES + (unrolled + rest) * size * self._byte_price

        most = max(1, _LONGEST_LOOP // size) if self.k.policy.unrolls else 1
        options = [n for n in range(1, min(count, most) + 1) if n == count or 2 * n <= count]
        unrolled = min(options, key=price, default=1)
        looped = count - count % unrolled if count > unrolled else 0
        for _ in self.range(looped // unrolled, "turn"):
            yield from range(first, first + unrolled)
            for pointer, stride in strides.items():
                self.assign(pointer, pointer + stride * unrolled)
        self._moved.update({pointer: stride * looped for pointer, stride in strides.items()})
        yield from range(first + looped, stop)

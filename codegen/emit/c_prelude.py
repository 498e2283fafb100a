"""The top of NAME.c: a small function for each primitive in use, with intrinsics and again in plain C99."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from codegen.emit import c_dialects, c_fast_math
from codegen.emit.c_wrapping import one_to_a_line
from codegen.emit.header import c_type
from codegen.emit.text import COLUMNS
from codegen.loops.expr import Access, Const, Op, Type, Var, number
from codegen.loops.primitives import spelling
from codegen.targets.description import Native, Target, native_key
from codegen.targets.families import arm_dsp
from midlevel_tosa.ir import BOOL, F32, I32

_TYPES = """\
/* The arena holds different types at different times. */
typedef float MAY_ALIAS f32;
typedef int8_t MAY_ALIAS i8;
typedef uint8_t MAY_ALIAS u8;
typedef int16_t MAY_ALIAS i16;
typedef uint16_t MAY_ALIAS u16;
typedef int32_t MAY_ALIAS i32;
typedef uint32_t MAY_ALIAS u32;
typedef uint64_t MAY_ALIAS u64;
typedef int64_t MAY_ALIAS i64;"""

# sqrtf() may set errno, so compilers call libm for it even where they have an instruction.
_SQUARE_ROOT = """\
EXTERN float sqrtf(float);
INLINE float square_root(float a) {
#if defined(__GNUC__) && defined(__aarch64__) && defined(__ARM_FP)
    __asm__("fsqrt %s0, %s0" : "+w"(a));
#elif defined(__GNUC__) && defined(__ARM_FP) && __ARM_FP & 4
    __asm__("vsqrt.f32 %0, %0" : "+t"(a));
#elif defined(__GNUC__) && defined(__riscv_fsqrt) && defined(__riscv_flen)
    __asm__("fsqrt.s %0, %0" : "+f"(a));
#elif defined(__GNUC__) && defined(__AVX__)
    __asm__("vsqrtss %0, %0, %0" : "+x"(a));
#elif defined(__GNUC__) && defined(__SSE__)
    __asm__("sqrtss %0, %0" : "+x"(a));
#else
    a = sqrtf(a);
#endif
    return a;
}"""
# The portable form works on the bits, so that no compiler flag can change it.
_NEAREST = """\
INLINE int32_t nearest_integer(float a) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && __ARM_FP & 4
    int32_t whole;
    __asm__("vcvtr.s32.f32 %0, %1" : "=t"(whole) : "t"(a));
    return whole;
#else
    uint32_t bits, size, shift;
    COPY(&bits, &a, sizeof bits);
    size = bits & 0x7FFFFFFFu;
    if (size < 0x3F000000u || size > 0x7F800000u) return 0;
    if (size >= 0x4F000000u) return bits >> 31 ? INT32_MIN : INT32_MAX;
    shift = 158 - (size >> 23);
    size = size << 8 | 0x80000000u;
    size = (uint32_t)((size + ((uint64_t)1 << (shift - 1)) - 1 + ((uint64_t)size >> shift & 1)) >> shift);
    return bits >> 31 ? -(int32_t)size : (int32_t)size;
#endif
}"""
# Declared here, as a freestanding compiler has no <math.h>.
_LIBM = {
    "rem": "EXTERN float fmodf(float, float);",
    "sin": "EXTERN float sinf(float);",
    "cos": "EXTERN float cosf(float);",
    "pow": "EXTERN float powf(float, float);",
    "sqrt": _SQUARE_ROOT,
    "nearest": _NEAREST,
}


def _is_guarded(op: Op) -> bool:
    """Whether -ffast-math could change what it means."""
    return op.name == "fence" or (op.name in c_fast_math.SCALAR and op.args[-1].type.dtype == F32)


def _function(name: str, result: str, parameters: list[str], body: str) -> str:
    opening = f"INLINE {result} {name}({', '.join(parameters)})".replace("* ", "*")
    line = f"{opening} {{ {body} }}"
    if len(line) <= COLUMNS and "\n" not in line:
        return line
    return "\n".join([f"{opening} {{", *one_to_a_line(body), "}"])


@dataclass
class Prelude:
    target: Target
    _libm: set[str] = field(default_factory=set)
    _types: dict[str, Type] = field(default_factory=dict)
    _portable: dict[str, str] = field(default_factory=dict)
    _native: dict[str, str] = field(default_factory=dict)
    _acle: dict[str, str] = field(default_factory=dict)

    def type(self, type: Type) -> str:
        if type.is_pointer:
            return f"{'const ' if type.kind == 'const pointer' else ''}{Type(type.dtype).element} *"
        if type.lanes == 1:
            return "ptrdiff_t" if type.kind == "index" else "int" if type.dtype == BOOL else c_type(type.dtype)
        self._types[str(type)] = type
        return str(type)

    def _unsigned(self, type: Type) -> str:
        return self.type(type.of(np.dtype(f"u{4 if type.dtype == BOOL else type.dtype.itemsize}")))

    def _define(self, name: str, result: str, parameters: list[str], portable: str, native: str) -> str:
        self._portable[name] = _function(name, result, parameters, portable)
        self._native[name] = _function(name, result, parameters, native or portable)
        return name

    def _by_lane(self, type: Type, value: str) -> str:
        return f"{self.type(type)} r; for (int i = 0; i < {type.lanes}; i++) r.lane[i] = {value}; return r;"

    def inline(self, op: Op) -> str | None:
        """The template of a scalar primitive that needs no function."""
        if op.name in _LIBM and op.args[0].type.dtype == F32:
            self._libm.add(op.name)
        if (
            op.type.lanes > 1
            or op.name in ("bitcast", "shuffle", "align", "pin")
            or native_key(op) in self.target.natives
            or _is_guarded(op)
        ):
            return None
        if op.name == "convert":
            return f"({self.type(op.type)}){{0}}"
        return spelling(op).scalar if spelling(op).infix else None

    def primitive(self, op: Op) -> str:
        """The name of the function that computes `op`."""
        key = native_key(op).replace(" ", "_")
        name = "_".join([key, *map(str, op.attrs)]) if op.name != "shuffle" else f"{key}_{bytes(op.attrs).hex()[1::2]}"
        name = f"{name}_{op.type.element}" if op.type.is_pointer and op.name != "align" else name
        if name in self._portable:
            return name
        result, names = self.type(op.type), "abc"[: len(op.args)]
        portable, native = self._guarded(op, names) if _is_guarded(op) else self._bodies(op, names)
        own = self.target.natives.get(key, Native())
        fenced = own.fenced or (native if own.c and _is_guarded(op) else "")
        native = f"return {own.c.format(*names, *op.attrs, T=result)};" if own.c else native
        native = f"if (FAST_MATH_FENCES) {{ {fenced} }} {native}" if fenced else native
        parameters = [f"{self.type(arg.type)} {letter}" for arg, letter in zip(op.args, names, strict=True)]
        if key in arm_dsp.ACLE:
            self._acle[name] = _function(name, result, parameters, arm_dsp.ACLE[key].format(*names))
        return self._define(name, result, parameters, portable, native)

    def with_immediate(self, op: Op) -> str | None:
        """The name of a function of the first operand alone, if the target has the second in its instruction."""
        own, value = self.target.natives.get(f"{native_key(op)}_immediate"), number(op.args[-1])
        if not own or not value:
            return None
        count, result = abs(int(value)), self.type(op.type)
        spread = self.primitive(Op(op.type, "splat", (Const(Type(op.type.dtype), value),)))
        bodies = f"return {self.primitive(op)}(a, {spread}({value}));", f"return {own.c.format('a', count, T=result)};"
        return self._define(f"{native_key(op)}_by{count}", result, [f"{result} a"], *bodies)

    def _guarded(self, op: Op, names: str) -> tuple[str, str]:
        """The bodies of a primitive that has to withstand -ffast-math."""
        type = op.args[-1].type
        if type.is_pointer or type.dtype != F32:
            return c_fast_math.WORD_FENCE, ""
        x, template = Var(type, "a"), (c_fast_math.SCALAR if type.lanes == 1 else c_fast_math.VECTOR)[op.name]
        helpers = (Op(type.of(BOOL), "is_nan", (x,)), Op(type.of(BOOL), "lt", (x, x)))
        functions = {helper.name: self.primitive(helper) for helper in helpers if f"{{{helper.name}}}" in template}
        body = template.format(T=self.type(type), I=self.type(type.of(I32)), **functions)
        if type.lanes == 1:
            return body, ""
        lane = self.primitive(Op(Type(op.type.dtype), op.name, (Var(Type(F32), "a"),) * len(names)))
        return self._by_lane(op.type, f"{lane}({', '.join(f'{name}.lane[i]' for name in names)})"), body

    def _bodies(self, op: Op, names: str) -> tuple[str, str]:
        """In plain C, and with GNU vectors."""
        result, element, lanes = self.type(op.type), Type(op.type.dtype, kind=op.type.kind), op.type.lanes
        if op.name == "align":
            return f"return a + (-(uintptr_t)a & {op.attrs[0] - 1});", ""
        if op.name == "pin":  # hides where a pointer came from
            return "return a;", '__asm__ volatile("" : "+r"(a)); return a;'
        if op.name == "from_half":
            bits = "uint32_t u = (uint32_t)a.lane[i] << 13 & 0x8FFFFFFFu; float f; COPY(&f, &u, 4);"
            loop = f"for (int i = 0; i < {lanes}; i++) {{ {bits} r.lane[i] = f * {2.0**112:.8e}f; }}"
            return f"{result} r; {loop} return r;", ""
        if op.name == "dot_across":
            total = f"for (int i = 0; i < {op.args[1].type.lanes}; i++) r += (uint32_t)(b.lane[i] * c.lane[i]);"
            return f"uint32_t r = (uint32_t)a; {total} return (int32_t)r;", ""
        if op.name == "dot_planes":
            products = f"(uint32_t)(x[0] * w[i]) + (uint32_t)(x[1] * w[{lanes} + i])"
            halves = f"int16_t x[2], w[{2 * lanes}]; COPY(x, &b, sizeof x); COPY(w, &c, sizeof w); "
            return halves + self._by_lane(op.type, f"(int32_t)((uint32_t)a.lane[i] + {products})"), ""
        if op.name == "look_up_pair":
            return self._by_lane(op.type, "(int32_t)((uint16_t)a[b.lane[i]] | (uint32_t)a[b.lane[i] + 1] << 16)"), ""
        if op.name.startswith("look_up"):
            return self._by_lane(op.type, "a[b.lane[i]]"), ""
        if op.name == "bitcast":
            return f"{result} r; COPY(&r, &a, sizeof r); return r;", f"return ({result})a;" if lanes > 1 else ""
        if op.name == "splat":
            lane = "-a" if op.type.dtype == BOOL else "a"
            return self._by_lane(op.type, "a"), f"return ({result}){{{', '.join([lane] * lanes)}}};"
        if op.name == "convert":
            plain = self._by_lane(op.type, f"({self.type(element)})a.lane[i]")
            return plain, f"return __builtin_convertvector(a, {result});"
        if op.name == "shuffle":
            plain, gnu = (", ".join(f"{array}[{lane}]" for lane in op.attrs) for array in ("a.lane", "a"))
            if lanes == 1:
                return f"return {plain};", f"return {gnu};"
            return f"return ({result}){{{{{plain}}}}};", f"return ({result}){{{gnu}}};"
        forms, types = spelling(op), {"T": self.type(element), "U": self._unsigned(element)}
        if lanes == 1:
            return f"return {forms.scalar.format(*names, **types)};", ""
        plain = self._by_lane(op.type, forms.scalar.format(*(f"{name}.lane[i]" for name in names), **types))
        if forms.vector:
            return plain, f"return {forms.vector.format(*names, T=result, U=self._unsigned(op.type))};"
        return plain, plain.replace(".lane[", "[")

    def access(self, verb: str, access: Access) -> str:
        """The name of the function that does a "load" or a "store"."""
        key, stride, count = native_key(access, verb), access.stride, access.count
        name = key if access.is_whole else f"{key}{count}" + (f"_by{stride}".replace("-", "_") if stride != 1 else "")
        name += f"_at{access.offset}".replace("-", "_") if access.offset else ""
        if name in self._portable:
            return name
        type, memory, is_load = self.type(access.type), c_type(access.memory), verb == "load"
        lane = ".lane[i]" if access.type.lanes > 1 else ""
        place = f"({'const ' * is_load}char *)p + i * {stride * access.memory.itemsize}"
        place += f" + {access.offset}" if access.offset else ""
        if is_load:
            body = f"{memory} m; COPY(&m, {place}, sizeof m); r{lane} = m;"
            portable = (
                f"{type} r = {'{{0}}' if lane else '0'}; for (int i = 0; i < {count}; i++) {{ {body} }} return r;"
            )
        else:
            body = f"{memory} m = ({memory})v{lane}; COPY({place}, &m, sizeof m);"
            portable = f"for (int i = 0; i < {count}; i++) {{ {body} }}"
        native = self._vector_access(is_load, access) if lane else ""
        if (own := self.target.natives.get(key)) and own.c:
            address = f"({'const ' * is_load}{memory} *)p"
            native = f"{'return ' * is_load}{own.c.format(address, 'v', T=type, count=count, offset=access.offset)};"
        assert not access.offset or (own and own.c), f"{key} takes no offset"
        parameters = ["const void *p"] if is_load else ["void *p", f"{type} v"]
        return self._define(name, type if is_load else "void", parameters, portable, native)

    def _vector_access(self, is_load: bool, access: Access) -> str:
        type, element = self.type(access.type), Type(access.memory).element
        places = [f"(({'const ' * is_load}{element} *)p)[{i * access.stride}]" for i in range(access.count)]
        gather = self.target.natives.get(native_key(replace(access, stride=1), "gather"))
        if is_load and gather and access.stride != 1:
            offsets = ", ".join(str(i * access.stride * access.memory.itemsize) for i in range(access.count))
            return f"return {gather.c.format('p', offsets, T=type)};"
        if is_load and not access.is_whole:
            return f"return ({type}){{{', '.join(places)}}};"
        if access.stride != 1:
            return " ".join(f"{place} = v[{i}];" for i, place in enumerate(places))
        stored = self.type(access.type.of(access.memory))
        if is_load:
            return f"{stored} m; COPY(&m, p, sizeof m); return __builtin_convertvector(m, {type});"
        return (
            f"{stored} m = __builtin_convertvector(v, {stored}); COPY(p, &m, {access.count * access.memory.itemsize});"
        )

    def vector(self, type: Type) -> str:
        """The name of the function that makes a vector from its lanes."""
        names, result = [f"a{i}" for i in range(type.lanes)], self.type(type)
        parameters, lanes = [f"{self.type(Type(type.dtype))} {name}" for name in names], ", ".join(names)
        plain, gnu = f"return ({result}){{{{{lanes}}}}};", f"return ({result}){{{lanes}}};"
        if own := self.target.natives.get(f"vector_{type}"):
            gnu = f"return {own.c.format(*names, T=result)};"
        return self._define(f"make_{type}", result, parameters, plain, gnu)

    def lines(self) -> list[str]:
        includes = [
            "#include <stddef.h>",
            "",
            c_dialects.ATTRIBUTES,
            "",
            _TYPES,
            "",
            *[c_fast_math.MACROS, ""] * any("FENCE" in text for text in self._native.values()),
            *(_LIBM[name] for name in sorted(self._libm)),
        ]
        branched = self._branched()
        shared = [text for name, text in self._portable.items() if name not in branched]
        return includes + (self._branches(branched) if branched or self._types else []) + shared

    def _branched(self) -> list[str]:
        """The functions that depend on the compiler, and those that they call."""
        names, called = [], set[str]()
        for name, text in reversed(self._portable.items()):
            if text != self._native[name] or name in called:
                names.append(name)
                called.update(re.findall(r"\w+", text + self._native[name]))
        return names[::-1]

    def _branches(self, names: list[str]) -> list[str]:
        target = self.target
        lines = ["#if defined(__GNUC__)" + f" && {target.c_condition}" * bool(target.c_condition)]
        lines += [f"#include <{target.c_header}>"] * bool(target.c_header)
        structures = []
        for name, type in self._types.items():
            dtype = I32 if type.dtype == BOOL else type.dtype
            lines.append(f"typedef {c_type(dtype)} {name} __attribute__((vector_size({dtype.itemsize * type.lanes})));")
            structures.append(f"typedef struct {{ {c_type(dtype)} lane[{type.lanes}]; }} {name};")
        lines += [self._native[name] for name in names]
        if target.has_routines and not self._types:
            lines += [f"#elif {arm_dsp.ACLE_CONDITION} /* Arm's own intrinsics, for IAR and others */"]
            lines += ["#include <arm_acle.h>", *(self._acle.get(name, self._portable[name]) for name in names)]
        needed = ["GCC or Clang"] * bool(self._types) + [" ".join(target.cflags) or "that processor"]
        return [
            *lines,
            "#else /* the same in plain C, for any other machine */",
            *c_dialects.notice(f"Using slow, plain C: the kernels for {target.name} need {' and '.join(needed)}."),
            *structures,
            *(self._portable[name] for name in names),
            "#endif",
        ]

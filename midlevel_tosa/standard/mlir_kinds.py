"""Tells what MLIR text is when it is not TOSA 1.0, so that a sound file gets the true reason for its refusal.

It looks at the text, since only a dialect's own parser knows its pretty syntax.
"""

import re

from midlevel_tosa.errors import Refusal
from midlevel_tosa.standard import reading

_COMMENT_OR_DATA = re.compile(r'^[ \t]*//.*|"0x\w*"', re.MULTILINE)
# An operation's name comes after its results, or starts a line and is not given a value.
_OPERATION = re.compile(r'(?:%[\w.$:-]++ ?= ?|^[ \t]*+)"?([A-Za-z_]\w*+\.[\w.]++)"?+(?! ?[=,}])', re.MULTILINE)
_OURS = ("tosa", "func", "builtin")
_OLD_OPERATORS = ("tosa.variable.read", "tosa.variable.write", "tosa.fully_connected", "tosa.div", "tosa.int_div")
# The attributes that 1.0 renamed, or made operands.
_OLD_ATTRIBUTE = re.compile(
    r"tosa\.\w++[^\n]{0,400}?[{, ](value|new_shape|quantization_info|m(?:in|ax)_(?:fp|int)|shift|multipl(?:es|ier)"
    r"|start|size|double_round|(?:input1?|output|weight|a|b)_zp|out_shape|border|identifier) = "
)


def other_kind(text: str) -> Refusal | None:
    text = _COMMENT_OR_DATA.sub("", text)
    names = dict.fromkeys(_OPERATION.findall(text))
    if others := [name for name in names if name.partition(".")[0] not in _OURS]:
        dialects = list(dict.fromkeys(name.partition(".")[0][:40] for name in others))[:8]
        return Refusal(
            f"the file uses other MLIR dialects than TOSA ({', '.join(dialects)}), such as {others[0][:80]}",
            f"Lower the whole model to TOSA 1.0, or {reading.GIVE_THE_SOURCE}.",
        )
    if old := [name for name in _OLD_OPERATORS if name in names]:
        return reading.before_1_0(f"it has the operator {old[0]}")
    if attribute := _OLD_ATTRIBUTE.search(text):
        return reading.before_1_0(f"it has the attribute {attribute[1]}")
    if "func.call" in names or re.search(r"= call @", text):
        return Refusal("the model calls other functions", "Inline them with `tosa-opt FILE --inline -o inlined.mlir`.")
    return None

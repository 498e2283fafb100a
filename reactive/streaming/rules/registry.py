"""The one registry of streaming rules."""

from midlevel_tosa.ops import Rules
from reactive.streaming.walk import Rule

RULES = Rules[Rule]()

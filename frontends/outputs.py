"""`--only` while importing: leaves out the outputs that are not asked for, if they cannot be imported.

Any other stays for now, since only the streaming pass can tell whether it is state.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from midlevel_tosa.model import Model, Port, port_index


def named(ports: Sequence[Port], names: Iterable[str]) -> list[int]:
    """The positions of the outputs that --only names, in the source's order."""
    found = set()
    for name in names:
        if (index := port_index(ports, name)) is None:
            listed = ", ".join(port.label for port in ports)
            raise Refusal(f"--only names no output: {name!r}", f"The outputs are: {listed}.")
        found.add(index)
    return sorted(found)


def importable(ports: Sequence[Port], options: ImportOptions, attempt: Callable[[list[int]], Model]) -> Model:
    """`attempt` imports the outputs at some positions, and nothing that only the others need."""
    if not options.only:
        return attempt(list(range(len(ports))))
    fed = [port_index(ports, name) for name in options.state_outputs]
    kept = sorted({*named(ports, options.only), *(index for index in fed if index is not None)})
    with suppress(Refusal):
        return attempt(list(range(len(ports))))
    model = attempt(kept)
    may_be_state = options.streaming and not options.no_state and len(model.inputs) - len(options.state_inputs) > 1
    groups = [[index for index in range(len(ports)) if index not in kept]] * may_be_state
    while groups:
        group = groups.pop()
        try:
            model = attempt(sorted(kept + group))
            kept = sorted(kept + group)
        except Refusal:
            groups += [group[: len(group) // 2], group[len(group) // 2 :]] * (len(group) > 1)
    model.omitted = {index: port.name for index, port in enumerate(ports) if index not in kept}
    if may_be_state and (lost := ", ".join(repr(ports[index].label) for index in model.omitted)):
        model.warnings.append(
            f"Nothing is fed back from {lost}, which cannot be imported. If that is no state, name the real pairs "
            "with --state and add --no-state."
        )
    return model

"""Rewrites a program's step so that something happens around each call of a kernel."""

from collections.abc import Callable
from dataclasses import replace

from codegen.loops.function import Call, For, Function, If, Statement, Switch, While
from codegen.program import Program


def step_of(program: Program) -> Function:
    return program.stepping


def with_probes(program: Program, wrap: Callable[[int, list[Statement]], list[Statement]]) -> Program:
    """`wrap` is given each site's number and its call. The step starts with an empty site, numbered after the rest."""
    numbers = {id(site.call): number for number, site in enumerate(program.sites)}

    def rewritten(body: list[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for statement in body:
            match statement:
                case Call() if id(statement) in numbers:
                    result += wrap(numbers[id(statement)], [statement])
                case If(condition, then, otherwise):
                    result.append(If(condition, rewritten(then), rewritten(otherwise)))
                case Switch(value, cases):
                    result.append(Switch(value, [rewritten(case) for case in cases]))
                case For() | While():
                    result.append(replace(statement, body=rewritten(statement.body)))
                case _:
                    result.append(statement)
        return result

    step = step_of(program)
    probed = replace(step, body=wrap(len(numbers), []) + rewritten(step.body))
    return replace(program, entries=[probed if entry is step else entry for entry in program.entries])

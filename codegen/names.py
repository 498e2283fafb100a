"""Keeps a model's name apart from those of the threads' port and of the system."""

import re

# port_join, pthread_join, pthread_cond_wait, sem_wait and the like are taken.
_THREAD_LIBRARIES = re.compile(r"port|pthread(_\w+)?|sem|thrd|cnd")
_PORT_HEADERS = ("pthread", "sched")


def hook_prefix(name: str) -> str:
    """Starts the private functions by which a step forks, joins, waits and signals."""
    return f"{name}_runtime" if _THREAD_LIBRARIES.fullmatch(name) else name


def forwarding(name: str) -> list[str]:
    """The first lines of NAME.h, for a model with threads."""
    if name.lower() not in _PORT_HEADERS:
        return []
    return [
        "/* On the include path, this file would hide the system's header of the same name. */",
        "#ifdef __has_include_next",
        "#pragma GCC system_header",
        f"#if __has_include_next(<{name}.h>)",
        f"#include_next <{name}.h>",
        "#endif",
        "#endif",
    ]

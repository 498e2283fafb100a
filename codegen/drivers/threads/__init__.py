"""--threads: runs each tick on several threads, by a table that is fixed at convert time.

For `y = f(x) + g(x)` on two threads, the table is

    thread 0               thread 1
    f                      g
    wait for thread 1      signal thread 0
    add

`jobs` finds the units of work and their dependences, `table` places them by the cost model, and `entries` writes one
function for each column. Nothing is decided at run time.
"""

from codegen.drivers.threads.entries import lower_threaded

__all__ = ["lower_threaded"]

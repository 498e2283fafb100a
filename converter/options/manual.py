"""Writes the table of options into a page: python -m converter.options.manual docs/usage.md"""

import sys
from pathlib import Path

from converter.options.schema import SCHEMA, Option, Place, flag_of

START, END = "<!-- `make docs` writes this table. -->\n", "<!-- The table ends. -->\n"


def _row(option: Option) -> str:
    needs = f". Needs `{flag_of(option.needs)}`" if option.needs else ""
    places = ", ".join(str(place.name).lower() for place in Place if place in option.places)
    usage = f"{option.flag} {option.metavar}".strip()
    return f"| `{usage}` | {option.manual.replace('(usage.md#', '(#')}{needs} | {places} |\n"


def refreshed(page: str) -> str:
    table = "| Option | Meaning | Also in |\n|---|---|---|\n" + "".join(map(_row, SCHEMA.values()))
    return f"{page[: page.index(START)]}{START}\n{table}\n{page[page.index(END) :]}"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(refreshed(path.read_text("utf-8")), "utf-8")

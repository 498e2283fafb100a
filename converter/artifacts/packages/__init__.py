"""`--package`: the generated C as a library of a firmware ecosystem, with its manifest and an example.

Every package has the code in src/ and NAME.json at its root. `ecosystems` says what each adds.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from codegen import targets
from codegen.program import Program
from converter.artifacts import edits
from converter.artifacts.leftovers import SOURCES
from converter.artifacts.packages import example
from converter.artifacts.packages.cmsis import zipped
from converter.artifacts.packages.ecosystems import ECOSYSTEMS
from converter.artifacts.packages.library import Library, filled
from converter.options import Options, UsageError
from midlevel_tosa.errors import Refusal


def settled(options: Options) -> tuple[Options, list[str]]:
    """The options to compile with, and warnings. Raises UsageError if the ecosystem could not build the result."""
    if not options.package:
        return options, []
    ecosystem, flag = ECOSYSTEMS[options.package], f"--package {options.package}"
    if "c" not in options.emit:
        raise UsageError(f"{flag} holds C, which the SDK builds with the board's own flags and ABI. Add --emit c.")
    if options.threads > 1:
        raise UsageError(f"{flag} does not go with --threads, whose runtime needs a port. Leave out one of them.")
    if options.name.lower() in ecosystem.headers:
        raise UsageError(f"{options.name}.h would hide a header of {ecosystem.title}. Give another --name.")
    if options.target == "host":
        warning = (
            "The package is portable C without any processor's kernels, as for --target generic. "
            "Name your chip or its core with --target."
        )
        return replace(options, target="generic"), [warning]
    if options.target != "generic" and not ecosystem.builds_for(targets.resolve(options.target)):
        raise UsageError(f"{ecosystem.title} does not build for {options.target}. Give --target {ecosystem.suggested}.")
    return options, []


class Package:
    def __init__(self, options: Options, program: Program, code: list[str]) -> None:
        """`code` names the generated headers and C files."""
        assert options.package
        if program.offloads:
            raise Refusal("a package cannot hold OpenCL kernels", "Leave out --package, or make them ordinary nodes.")
        self._kind, self._ecosystem, self._code = options.package, ECOSYSTEMS[options.package], code
        paths = [Path(item) for item in options.link if isinstance(item, str)]
        linked = {f"linked{i}_{options.name}.c": _read(path) for i, path in enumerate(paths)}
        self._library = library = Library(program, options, [self.path_of(name) for name in code], linked)
        self.code = library.code
        values = library.values | {"example": example.shared_code(library)}
        self.scaffold = self._ecosystem.scaffold(library, values)
        """The manifests and the example, which a user may well edit."""
        if f"{options.name.lower()}.json" in self.scaffold:
            raise UsageError(f"{options.name}.json is the manifest of {self._ecosystem.title}. Give another --name.")
        self.warnings = []
        if not linked and (functions := ", ".join(function.name for function in program.functions)):
            self.warnings.append(
                f"The example links only once you define {functions}. --link FILE.c adds a file to it."
            )

    @property
    def summary(self) -> str:
        ecosystem = self._ecosystem
        return f"for {ecosystem.title}, version {self._library.version}; the example is in {ecosystem.example}"

    def path_of(self, name: str) -> str:
        return f"{SOURCES}/{name}" if name in self._code else name

    def described(self, manifest: Mapping[str, Any]) -> dict[str, Any]:
        """What changes in NAME.json, which stays the last of the files."""
        *files, own = map(self.path_of, manifest["files"])
        archives = [self._ecosystem.archive_name(self._library)] if self._ecosystem.archive_name else []
        package = {"kind": self._kind, "version": self._library.version, "include": SOURCES}
        digests = {path: edits.digest(content) for path, content in self.scaffold.items()}
        return {
            "sources": list(map(self.path_of, manifest["sources"])),
            "files": [*files, *self.scaffold, *archives, own],
            "package": package | {"example": self._ecosystem.example, "sha256": digests},
        }

    def laid_out(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """The conversion's files in their places, and the package's own."""
        library, ecosystem = self._library, self._ecosystem
        placed = {self.path_of(name): content for name, content in files.items()}
        if preamble := "".join(filled(name, library.values) for name in ecosystem.preamble(library)):
            path = self.path_of(f"{library.name}.c")
            comment, end, rest = placed[path].partition(b"*/\n")
            placed[path] = comment + end + preamble.encode() + rest
        return placed | self.archive(placed | self.scaffold) | self.scaffold

    def archive(self, placed: Mapping[str, bytes]) -> dict[str, bytes]:
        """Of the code and the scaffold among these files, if the ecosystem has one."""
        if not (name_of := self._ecosystem.archive_name):
            return {}
        return {name_of(self._library): zipped({path: placed[path] for path in (*self.code, *self.scaffold)})}


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}", "Give --link a file that you can read.") from None

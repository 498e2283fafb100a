"""Puts the public models that the examples import into downloads/, by their addresses and hashes in ../zoo.toml."""

import argparse
from pathlib import Path

from converter.artifacts.files import write_all
from converter.options import UsageError
from converter.zoo.jobs import Places
from converter.zoo.manifest import read_manifest
from converter.zoo.sources import default_cache, file_name, find_model
from midlevel_tosa.errors import Refusal

HERE = Path(__file__).resolve().parent
MANIFEST = HERE.parent / "zoo.toml"
MODELS = {"wake_word": ["okay_nabu_int8"], "dtln": ["dtln_1", "dtln_2"]}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=MODELS, help="fetch the models of this example alone")
    add("--mirror", type=Path, action="append", default=[], metavar="DIR", help="find them here; download nothing")
    add("--offline", action="store_true", help="use only earlier downloads")
    add("--cache", type=Path, default=default_cache(), metavar="DIR", help="where the zoo keeps its downloads")
    add("-o", "--output", type=Path, default=HERE / "downloads", metavar="DIR", help="put them here instead")
    args = parser.parse_args(arguments)
    for mirror in args.mirror:
        if not mirror.is_dir():
            parser.error(f"the mirror {mirror} is not a folder")

    wanted = [name for example, names in MODELS.items() if args.only in (None, example) for name in names]
    places = Places(
        base=MANIFEST.parent,
        cache=args.cache,
        mirrors=args.mirror,
        data=[],
        offline=args.offline,
        skip_missing=False,
        reuse=True,
    )
    try:
        files = {
            entry.name + file_name(str(entry.url)).suffix: find_model(entry, places).read_bytes()
            for entry in read_manifest(MANIFEST).model
            if entry.name in wanted
        }
        print(*write_all(args.output, files), sep="\n")
    except (Refusal, UsageError, OSError) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()

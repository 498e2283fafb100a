"""Compares the files of conversions that come to the same code by different ways."""

import json


def untraced(files):
    """Without the provenance, which is the header's first comment and one key of NAME.json."""
    (record,) = [name for name in files if name.endswith(".json")]
    header = record.removesuffix("json") + "h"
    return files | {header: files[header].partition(b"*/")[2], record: json.loads(files[record]) | {"provenance": None}}

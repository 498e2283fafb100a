"""A CMSIS-Pack: its description, VENDOR.NAME.pdsc, and the archive that tools install."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from converter.artifacts.leftovers import VENDOR
from converter.artifacts.packages.library import Files, Library

_SCHEMA = {"schemaVersion": "1.7.7", "xs:noNamespaceSchemaLocation": "PACK.xsd"}
_SCHEMA |= {"xmlns:xs": "http://www.w3.org/2001/XMLSchema-instance"}


def description(library: Library, examples: Sequence[str]) -> Files:
    """One component, with the example as a template of user code. A release's date is optional, and would vary."""
    package = Element("package", _SCHEMA)
    for tag, text in {"name": library.name, "vendor": VENDOR, "description": library.description, "url": ""}.items():
        SubElement(package, tag).text = text
    SubElement(SubElement(package, "releases"), "release", version=library.version).text = library.description
    identity = {"Cclass": "Machine Learning", "Cgroup": f"{library.name[:26]}_model", "Cversion": library.version}
    component = SubElement(SubElement(package, "components"), "component", identity)
    SubElement(component, "description").text = library.description
    SubElement(component, "RTE_Components_h").text = f"#define RTE_{library.name.upper()}_MODEL"
    files = SubElement(component, "files")
    for path in library.code:
        SubElement(files, "file", category="sourceC" if path.endswith(".c") else "header", name=path)
    for path in examples:
        SubElement(files, "file", category="sourceC", name=path, attr="template", select=f"Example of {library.name}")
    ElementTree.indent(package)
    return {f"{VENDOR}.{library.name}.pdsc": ElementTree.tostring(package, "UTF-8", xml_declaration=True) + b"\n"}


def archive_name(library: Library) -> str:
    return f"{VENDOR}.{library.name}.{library.version}.pack"


def zipped(files: Mapping[str, bytes]) -> bytes:
    """The same bytes everywhere: no dates, and no compression, which differs among the builds of zlib."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content)
    return buffer.getvalue()

"""What a store was made from: its config, the hashes of its inputs, and the software."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hpcmfp.batch.store.store import Store
from hpcmfp.report.render.parts import Code, Part, Section, Table


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items() if item is not None) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return "inf" if value == "inf" else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def toml_lines(table: dict[str, Any], names: Sequence[str] = ()) -> Iterator[str]:
    """Unset values are left out, as TOML has no null."""
    if names:
        yield f"\n[{'.'.join(map(_key, names))}]"
    for key, value in sorted(table.items(), key=lambda item: isinstance(item[1], dict)):
        if isinstance(value, dict):
            yield from toml_lines(value, [*names, key])
        elif value is not None:
            yield f"{_key(key)} = {_value(value)}"


def provenance(store: Store) -> Section:
    attributes = store.attributes
    versions = {"hpcmfp": attributes["hpcmfp_version"]} | attributes.get("versions", {})
    facts = {"store": str(store.path), "software": ", ".join(f"{name} {number}" for name, number in versions.items())}
    for name, digests in attributes["identity"].get("sha256", {}).items():
        if listed := [str(digest) for digest in (digests if isinstance(digests, list) else [digests]) if digest]:
            facts[f"SHA-256 of {name.replace('_', ' ')}"] = " ".join(dict.fromkeys(listed))
    caption = "What made this store. Hashes are of the inputs as they were read, whatever the format of their files."
    parts: list[Part] = [
        Table("provenance", caption, {"item": list(facts), "value": list(facts.values())}),
        "The config, with every default filled in:",
        Code("\n".join(toml_lines(attributes["config"]))),
    ]
    return Section("Provenance", parts, terminal=False)

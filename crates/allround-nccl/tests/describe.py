"""Runs inside gdb, and writes the layouts of some of a library's types as JSON."""

import json
from pathlib import Path

import gdb


def fields(structure: gdb.Type, base: int = 0, prefix: str = "", depth: int = 3) -> dict[str, list[int]]:
    """The offset and size of each field, and of the fields within it under dotted names."""
    found = {}
    for field in structure.strip_typedefs().fields():
        if not hasattr(field, "bitpos"):
            continue
        offset, inner = base + field.bitpos // 8, field.type.strip_typedefs()
        name = prefix + field.name if field.name else None
        if name:
            found[name] = [offset, inner.sizeof]
        if inner.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION) and depth > 1:
            found |= fields(inner, offset, name + "." if name else prefix, depth - 1)
    return found


def table(structure: gdb.Type) -> list[list]:
    """The offset of each entry, and for a function the size of each argument."""

    def arguments(entry: gdb.Type) -> list[int] | None:
        if entry.code != gdb.TYPE_CODE_PTR or entry.target().code != gdb.TYPE_CODE_FUNC:
            return None
        return [argument.type.sizeof for argument in entry.target().fields()]

    return [
        [field.bitpos // 8, arguments(field.type.strip_typedefs())] for field in structure.strip_typedefs().fields()
    ]


def describe_plugin(path: str) -> None:
    gdb.execute("set language rust")
    tables = {
        f"{kind} {version}": table(gdb.parse_and_eval(f"allround_nccl::{kind}::VERSION_{version}").type)
        for kind in ("profiler", "tuner")
        for version in (4, 5, 6)
    }
    event, call = (fields(gdb.lookup_type(f"allround_nccl::abi::{name}")) for name in ("Descriptor", "CallState"))
    Path(path).write_text(json.dumps({"tables": tables, "event": event, "call": call}))


def describe_nccl(path: str) -> None:
    tables, events = {}, {}
    for version in (4, 5, 6):
        try:
            tables[f"profiler {version}"] = table(gdb.lookup_type(f"ncclProfiler_v{version}_t"))
        except gdb.error:
            break
        tables[f"tuner {version}"] = table(gdb.lookup_type(f"ncclTuner_v{version}_t"))
        events[version] = fields(gdb.lookup_type(f"ncclProfilerEventDescr_v{version}_t"))
    description = {
        "tables": tables,
        "events": events,
        "state": fields(gdb.lookup_type("ncclProfilerEventStateArgs_v5_t")),
        "call": fields(gdb.lookup_type("struct ncclProfilerApiState")),
    }
    Path(path).write_text(json.dumps(description))

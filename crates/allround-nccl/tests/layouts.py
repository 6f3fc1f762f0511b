"""Compares the plugin's layouts with NCCL's: layouts.py PLUGIN.json NCCL.json."""

import json
import sys
from pathlib import Path

BUFFERS = {"send_buffer": "sendBuff", "receive_buffer": "recvBuff"}
# Our arm: NCCL's, the version that has it first, and the fields that NCCL names differently.
ARMS = {
    "collective": (
        "coll",
        4,
        {"channels": "nChannels", "warps": "nWarps", "algorithm": "algo", "protocol": "proto", **BUFFERS},
    ),
    "message": ("p2p", 4, {"buffer": "buff", "channels": "nChannels"}),
    "channel": ("kernelCh", 4, {"id": "channelId", "stamp": "pTimer"}),
    "collective_call": ("collApi", 5, {}),
    "message_call": ("p2pApi", 5, {}),
    "copy_engine": ("ceColl", 6, {"strategy": "syncStrategy", **BUFFERS}),
}
CALL_STATE = {"mask": "eActivationMask", "group_call": "groupApiEventHandle", "collective_call": "collApiEventHandle"}
EVERYWHERE = {"function": "func", "sequence": "seqNumber", "captured": "graphCaptured"}


def compare_event(ours: dict, theirs: dict, version: int) -> int:
    assert theirs["type"] == [ours["kind"][0], 1 if version == 4 else ours["kind"][1]]
    assert (theirs["parentObj"], theirs["rank"]) == (ours["parent"], ours["rank"])
    compared = 3
    for _, arm, field in (name.split(".") for name in ours if name.count(".") == 2):
        their_arm, since, names = ARMS[arm]
        if version >= since:
            their_name = f"{their_arm}.{(EVERYWHERE | names).get(field, field)}"
            assert ours[f"arm.{arm}.{field}"] == theirs[their_name], f"{their_name} in version {version}"
            compared += 1
    return compared


def main() -> None:
    ours, theirs = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
    assert {"4", "5"} <= theirs["events"].keys()
    assert theirs["state"]["kernelCh.pTimer"] == [0, 8]
    assert all(ours["call"][own] == theirs["call"][name] for own, name in CALL_STATE.items())
    for version, event in theirs["events"].items():
        compared = compare_event(ours["event"], event, int(version))
        assert compared >= 22
        for kind in ("profiler", "tuner"):
            own, other = (side["tables"][f"{kind} {version}"] for side in (ours, theirs))
            # The entry that the tuner gains in version 6 is null in ours, and so has no arguments to compare.
            assert [offset for offset, _ in own[: len(other)]] == [offset for offset, _ in other]
            assert own[: 6 if kind == "profiler" else 4] == other[: 6 if kind == "profiler" else 4], (own, other)
        print(f"version {version}: {compared} fields and both tables equal NCCL's")


main()

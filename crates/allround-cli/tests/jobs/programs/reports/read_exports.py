"""Reads a Perfetto trace or Prometheus metrics with that project's own code, and prints what it found as JSON."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, Trace, TrackEvent
from prometheus_client.parser import text_string_to_metric_families


def perfetto(path: Path) -> object:
    trace = Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not in the schema"
    tracks, depth, now = {}, Counter(), Counter()
    ranks = defaultdict(lambda: {"slices": Counter(), "counters": {}, "sites": {}})
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            assert packet.track_descriptor.uuid not in tracks
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
            continue
        event = packet.track_event
        track = tracks[event.track_uuid]
        rank = ranks[tracks[track.parent_uuid].process.process_name]
        assert packet.timestamp >= now[track.uuid], "time runs backwards"
        now[track.uuid] = packet.timestamp
        if event.type == TrackEvent.TYPE_COUNTER:
            assert track.counter.unit == CounterDescriptor.UNIT_SIZE_BYTES
            assert event.counter_value >= rank["counters"].get(track.name, 0)
            rank["counters"][track.name] = event.counter_value
        elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
            depth[track.uuid] += 1
            rank["slices"][event.name] += 1
            rank["sites"][event.name] = next(it.string_value for it in event.debug_annotations if it.name == "site")
        else:
            assert event.type == TrackEvent.TYPE_SLICE_END
            assert depth[track.uuid] > 0
            depth[track.uuid] -= 1
    assert not +depth, "a slice never ends"
    return [{"name": name, **rank} for name, rank in ranks.items()]


def prometheus(path: Path) -> object:
    samples = [sample for family in text_string_to_metric_families(path.read_text()) for sample in family.samples]
    assert len({(it.name, *sorted(it.labels.items())) for it in samples}) == len(samples), "a series is repeated"
    return [{"name": it.name, "value": it.value, **it.labels} for it in samples]


print(json.dumps({"perfetto": perfetto, "prometheus": prometheus}[sys.argv[1]](Path(sys.argv[2]))))

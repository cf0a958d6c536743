"""Prints, as JSON, what TensorBoard's own reader finds in each folder."""

from __future__ import annotations

import json
import sys
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def read(folder: str) -> dict[str, Any]:
    events = EventAccumulator(folder).Reload()
    tags = events.Tags()
    found: dict[str, Any] = {tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in tags["scalars"]}
    for tag in tags["tensors"]:
        text = events.Tensors(tag)[0]
        plugin = events.SummaryMetadata(tag).plugin_data.plugin_name
        found[tag] = [plugin, text.wall_time, text.tensor_proto.string_val[0].decode()]
    for tag in tags["histograms"]:
        found[tag] = vars(events.Histograms(tag)[0].histogram_value)
    for tag in tags["images"]:
        image = events.Images(tag)[0]
        found[tag] = {"height": image.height, "width": image.width, "png": image.encoded_image_string.hex()}
    return found


print(json.dumps([read(folder) for folder in sys.argv[1:]]))

"""A task's model in ONNX Runtime: exported from PyTorch, with every graph optimisation and bound buffers."""

import importlib
import io
import itertools
import os
import sys
import warnings
from collections.abc import Callable

import torch
from task import Task

sys.path.append(os.environ.get("DLR_ONNX_PACKAGES", ""))  # last, so that its NumPy does not replace PyTorch's
runtime = importlib.import_module("onnxruntime")
VERSION = f"ONNX Runtime {runtime.__version__}"


def inference(task: Task) -> Callable[[], object]:
    exported, first = io.BytesIO(), task.inputs[0]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(task.model, (first,), exported, input_names=["x"], output_names=["y"], dynamo=False)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(exported.getvalue(), options, providers=["CPUExecutionProvider"])

    expected = task.model(first).detach()
    output = runtime.OrtValue.ortvalue_from_shape_and_type(list(expected.shape), expected.numpy().dtype.type)
    bindings = [session.io_binding() for _ in task.inputs]
    for binding, inputs in zip(bindings, task.inputs, strict=True):
        binding.bind_cpu_input("x", inputs.numpy())
        binding.bind_ortvalue_output("y", output)
    session.run_with_iobinding(bindings[0])
    torch.testing.assert_close(torch.from_numpy(output.numpy()), expected, rtol=1e-3, atol=1e-4)
    turns = itertools.cycle(bindings)
    return lambda: session.run_with_iobinding(next(turns))

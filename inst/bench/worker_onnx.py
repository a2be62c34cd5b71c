"""ONNX Runtime as a contender in inference, on the unrolled graph with all optimisations: see protocol.R."""

import os
from collections.abc import Callable

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from protocol import Request, serve


def make_step(request: Request) -> Callable[[], object]:
    random = np.random.default_rng(1)
    nodes, constants = [], []

    def constant(values: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(values.astype(np.float32), f"constant{len(constants)}"))
        return constants[-1].name

    def apply(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    reach = [request.dilation * (size - 1) for size in request.kernel]
    pads = [cells // 2 for cells in reach] + [cells - cells // 2 for cells in reach]
    frame = (request.batch, request.channels, *request.grid)
    frames = {f"x{t}": random.random(frame, np.float32) for t in range(request.steps)}
    sequence = list(frames)
    for inputs, hidden in request.layers():
        bound = ((inputs + hidden) * np.prod(request.kernel)) ** -0.5
        weight = constant(random.uniform(-bound, bound, (4 * hidden, inputs + hidden, *request.kernel)))
        bias = constant(random.uniform(-bound, bound, 4 * hidden))
        h = c = constant(np.zeros((request.batch, hidden, *request.grid)))
        outputs = []
        for x in sequence:
            both = apply("Concat", x, h, axis=1)
            z = apply("Conv", both, weight, bias, pads=pads, dilations=[request.dilation] * len(reach))
            i, f, o, g = gates = [z + gate for gate in "ifog"]
            nodes.append(helper.make_node("Split", [z], gates, axis=1, num_outputs=4))
            c = apply("Add", apply("Mul", apply("Sigmoid", f), c), apply("Mul", apply("Sigmoid", i), apply("Tanh", g)))
            h = apply("Mul", apply("Sigmoid", o), apply("Tanh", c))
            outputs.append(h)
        sequence = outputs

    graph = helper.make_graph(
        nodes,
        "convlstm",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, frame) for name in frames],
        [helper.make_tensor_value_info(sequence[-1], TensorProto.FLOAT, None)],
        constants,
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, frames)


if __name__ == "__main__":
    serve(make_step)

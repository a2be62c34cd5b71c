"""A PyTorch contender: see protocol.R.

Its arguments are a variant, a device, and a precision on a GPU (float32, tf32, float16 or bfloat16). The variants
are eager, channels_last, compile, and graphs, which replays the whole compiled step as one CUDA graph.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

COMPILED = ("compile", "graphs")
AUTOCAST = {"float16": torch.float16, "bfloat16": torch.bfloat16}


class Cell(nn.Module):
    def __init__(self, inputs: int, hidden: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs + hidden, 4 * hidden, kernel, padding=kernel // 2)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, o, g = self.conv(torch.cat([x, h], 1)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


def captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Compiling and the optimizer's first allocations must be over before the capture, and on another stream."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        value = step()

    def replay() -> Tensor:
        graph.replay()
        return value

    return replay


def make_step(words: list[str], variant: str, device: str, precision: str) -> Callable[[], float]:
    batch, steps, channels, height, width = map(int, words[:5])
    hidden = [int(size) for size in words[5].split(",")]
    layout = torch.contiguous_format if variant == "eager" else torch.channels_last
    cells = nn.ModuleList(Cell(a, b, int(words[6])) for a, b in zip([channels, *hidden], hidden))
    cells.to(device, memory_format=layout)
    # Compiling the cell, and not the unrolled loop, keeps compile times to seconds.
    run_cells = [torch.compile(cell, dynamic=False) if variant in COMPILED else cell for cell in cells]
    optimizer = torch.optim.Adam(cells.parameters(), fused=device != "cpu" or None, capturable=variant == "graphs")

    def frame(size: int) -> Tensor:
        return torch.empty(batch, size, height, width, device=device, memory_format=layout)

    frames = [frame(channels).uniform_() for _ in range(steps)]
    target = frame(hidden[-1]).uniform_()

    @torch.autocast(torch.device(device).type, AUTOCAST.get(precision), precision in AUTOCAST, variant != "graphs")
    def loss() -> Tensor:
        sequence = frames
        for cell, size in zip(run_cells, hidden):
            h, c, outputs = frame(size).zero_(), frame(size).zero_(), []
            for x in sequence:
                h, c = cell(x, h, c)
                outputs.append(h)
            sequence = outputs
        return nn.functional.mse_loss(sequence[-1], target)

    def train() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value.detach()

    step = torch.no_grad()(loss) if words[7] == "infer" else train
    run = captured(step) if variant == "graphs" else step
    return lambda: run().item()


def main(variant: str, device: str = "cpu", precision: str = "tf32") -> None:
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = variant != "eager"
    if variant in COMPILED:
        torch._dynamo.config.cache_size_limit = 64
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its first use imports a great deal
    print("ready", flush=True)
    current: list[str] = []
    for line in sys.stdin:
        words = line.split()
        if words[:8] != current:
            current = words[:8]
            step = make_step(words, variant, device, precision)
        times: list[float] = []
        while not times or sum(times) < float(words[8]):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        on_gpu = f" {torch.cuda.max_memory_allocated()}" if device != "cpu" else ""
        print(f"{statistics.median(times)}{on_gpu}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

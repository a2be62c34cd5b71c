"""A PyTorch contender: see protocol.R. Its arguments are eager, channels_last or compile, and a device."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Cell(nn.Module):
    def __init__(self, inputs: int, hidden: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs + hidden, 4 * hidden, kernel, padding=kernel // 2)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, o, g = self.conv(torch.cat([x, h], 1)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


def make_step(words: list[str], variant: str, device: str) -> Callable[[], float]:
    batch, steps, channels, height, width = map(int, words[:5])
    hidden = [int(size) for size in words[5].split(",")]
    layout = torch.contiguous_format if variant == "eager" else torch.channels_last
    cells = nn.ModuleList(Cell(a, b, int(words[6])) for a, b in zip([channels, *hidden], hidden))
    cells.to(device, memory_format=layout)
    # Compiling the cell, and not the unrolled loop, keeps compile times to seconds.
    run_cells = [torch.compile(cell, dynamic=False) if variant == "compile" else cell for cell in cells]
    optimizer = torch.optim.Adam(cells.parameters())

    def frame(size: int) -> Tensor:
        return torch.empty(batch, size, height, width, device=device, memory_format=layout)

    frames = [frame(channels).uniform_() for _ in range(steps)]
    target = frame(hidden[-1]).uniform_()

    def loss() -> Tensor:
        sequence = frames
        for cell, size in zip(run_cells, hidden):
            h, c, outputs = frame(size).zero_(), frame(size).zero_(), []
            for x in sequence:
                h, c = cell(x, h, c)
                outputs.append(h)
            sequence = outputs
        return nn.functional.mse_loss(sequence[-1], target)

    def train() -> float:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value.item()

    return torch.no_grad()(lambda: loss().item()) if words[7] == "infer" else train


def main(variant: str, device: str = "cpu") -> None:
    if variant == "compile":
        torch._dynamo.config.cache_size_limit = 64
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its first use imports a great deal
    print("ready", flush=True)
    current: list[str] = []
    for line in sys.stdin:
        words = line.split()
        if words[:8] != current:
            current = words[:8]
            step = make_step(words, variant, device)
        times: list[float] = []
        while not times or sum(times) < float(words[8]):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        on_gpu = f" {torch.cuda.max_memory_allocated()}" if device != "cpu" else ""
        print(f"{statistics.median(times)}{on_gpu}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

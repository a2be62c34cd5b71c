"""A PyTorch contender: see protocol.R.

Its arguments are a variant, a device, and a precision on a GPU (float32, tf32, float16 or bfloat16). The variants
are eager, channels_last, compile, and graphs, which replays the whole compiled step as one CUDA graph.
"""

import sys
from collections.abc import Callable

import torch
from protocol import Request, serve
from torch import Tensor, nn

COMPILED = ("compile", "graphs")
AUTOCAST = {"float16": torch.float16, "bfloat16": torch.bfloat16}


class Cell(nn.Module):
    def __init__(self, inputs: int, hidden: int, request: Request) -> None:
        super().__init__()
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(request.grid) - 1]
        self.conv = convolution(inputs + hidden, 4 * hidden, request.kernel, padding="same", dilation=request.dilation)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, o, g = self.conv(torch.cat([x, h], 1)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class GruCell(nn.Module):
    """It is called as Cell is, and passes `c` through."""

    def __init__(self, inputs: int, hidden: int, request: Request) -> None:
        super().__init__()
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(request.grid) - 1]
        self.on_x, self.on_h = (
            convolution(channels, 3 * hidden, request.kernel, padding="same", dilation=request.dilation)
            for channels in (inputs, hidden)
        )

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        (r_x, z_x, n_x), (r_h, z_h, n_h) = self.on_x(x).chunk(3, 1), self.on_h(h).chunk(3, 1)
        n = (n_x + (r_x + r_h).sigmoid() * n_h).tanh()
        return n + (z_x + z_h).sigmoid() * (h - n), c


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


def make_step(request: Request, variant: str, device: str, precision: str) -> Callable[[], float]:
    hidden = request.hidden
    layout = torch.contiguous_format if variant == "eager" else torch.channels_last
    cells = nn.ModuleList((GruCell if request.is_gru else Cell)(inputs, size, request) for inputs, size in request.layers())
    cells.to(device, memory_format=layout)
    # Compiling the cell, and not the unrolled loop, keeps compile times to seconds.
    run_cells = [torch.compile(cell, dynamic=False) if variant in COMPILED else cell for cell in cells]
    optimizer = torch.optim.Adam(cells.parameters(), fused=device != "cpu" or None, capturable=variant == "graphs")

    def frame(size: int) -> Tensor:
        return torch.empty(request.batch, size, *request.grid, device=device, memory_format=layout)

    frames = [frame(request.channels).uniform_() for _ in range(request.steps)]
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

    step = torch.no_grad()(loss) if request.mode == "infer" else train
    run = captured(step) if variant == "graphs" else step
    return lambda: run().item()


def main(variant: str, device: str = "cpu", precision: str = "tf32") -> None:
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = variant != "eager"
    if variant in COMPILED:
        torch._dynamo.config.cache_size_limit = 64
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its first use imports a great deal
    serve(
        lambda request: make_step(request, variant, device, precision),
        lambda: [torch.cuda.max_memory_allocated()] if device != "cpu" else [],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

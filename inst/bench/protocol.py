"""The Python contenders' side of protocol.R."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    batch: int
    steps: int
    channels: int
    grid: tuple[int, ...]
    hidden: tuple[int, ...]
    kernel: tuple[int, ...]
    dilation: int
    mode: str
    is_gru: bool

    @staticmethod
    def parse(words: list[str]) -> "Request":
        def numbers(word: str, separator: str = "x") -> tuple[int, ...]:
            return tuple(map(int, word.split(separator)))

        grid = numbers(words[3])
        sizes, _, dilation = words[5].partition("d")
        kernel = (numbers(sizes) * len(grid))[: len(grid)]
        cell, _, hidden = words[4].rpartition(":")
        return Request(
            *map(int, words[:3]), grid, numbers(hidden, ","), kernel, int(dilation or 1), words[6], cell == "gru"
        )

    def layers(self) -> list[tuple[int, int]]:
        """The input and hidden channels of each."""
        return list(zip((self.channels, *self.hidden), self.hidden))


def serve(make_step: Callable[[Request], Callable[[], object]], extras: Callable[[], list[int]] = list) -> None:
    """A step returns only when its work is done. `extras` follow each time."""
    print("ready", flush=True)
    current = None
    for line in sys.stdin:
        *words, seconds = line.split()
        if (request := Request.parse(words)) != current:
            current, step = request, make_step(request)
        times: list[float] = []
        while not times or sum(times) < float(seconds):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), *extras(), flush=True)

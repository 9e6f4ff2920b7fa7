"""Times training apart from compiling."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import jax


class Stopwatch:
    def __init__(self) -> None:
        self.compile_seconds = 0.0
        self._spans: list[tuple[float, float]] = []
        self._lap_start = time.time()

    @contextlib.contextmanager
    def listening(self) -> Iterator["Stopwatch"]:
        jax.monitoring.register_event_time_span_listener(self._on_span)
        try:
            yield self
        finally:
            jax.monitoring.unregister_event_time_span_listener(self._on_span)

    def lap(self) -> float:
        """Seconds since the last lap, less those in which some thread traced or compiled."""
        start, self._lap_start = self._lap_start, time.time()
        spans, self._spans = sorted(self._spans), []
        compiling, covered = 0.0, start
        for span_start, span_end in spans:  # Spans nest, and overlap between threads.
            compiling += max(span_end - max(span_start, covered), 0)
            covered = max(covered, span_end)
        self.compile_seconds += compiling
        return max(self._lap_start - start - compiling, 1e-6)

    def _on_span(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            self._spans.append((start_time, end_time))

"""The engine: requests come and go at any time, and each step advances all that are running."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsep.errors import InputError
from jaxsep.models import attention_kernels, lanes, paged_attention
from jaxsep.models.attention import TileShape
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.models.paged_work import PAGE
from jaxsep.models.specs import AttentionSpec
from jaxsep.sampling import batching, paging, tiling
from jaxsep.sampling.generation import Generation, TokenRequest
from jaxsep.sampling.scheduler import Scheduler
from jaxsep.sampling.sizing import EngineSize, bucket, free_rows, tile_shapes
from jaxsep.sampling.step import Layout, Readout, Results, Step

_KERNEL_ROWS = 128  # a library's attention kernel takes tiles of a multiple of this height


class _Started(NamedTuple):
    """A step that the devices have been given."""

    lanes: list[batching.LaneStep]
    results: Results
    on_host: Callable[[], Results]


class Engine:
    """Continuous batching on the mesh that a model is on. Each copy of the model is a lane, with a
    scheduler and a KV cache of its own.

    Args:
        sites: The states that a request may keep, and that `readout` is given.
        readout: A pure function of one token's states, which runs for every token of an answer.
        overlaps: Whether a step starts before the last one's results are read, so that the devices
            never wait for the host. By default it does unless they share the host's cores.
    """

    def __init__(
        self,
        model: Decoder,
        size: EngineSize,
        sites: Sites = Sites(),  # noqa: B008 (frozen)
        readout: Readout | None = None,
        overlaps: bool | None = None,
    ):
        self.model, self.size, self._reads_out = model, size, readout is not None
        self._mesh = lanes.mesh_of(model.embedding[...])
        self._step, self._lock = Step(model, self._mesh, sites, readout), threading.RLock()
        self._overlaps = self._platform != "cpu" if overlaps is None else overlaps
        self._weights = sum(weight.size for weight in jax.tree.leaves(model))
        self._is_paged = lanes.is_unsplit(self._mesh) and paged_attention.suits(
            self._mesh, model.config, model.dtype
        )
        self._schedulers: list[Scheduler] = []
        self._cache: list[Any] = []  # a KeyValue for each layer
        self._under_way: _Started | None = None
        self.reset()

    @property
    def is_idle(self) -> bool:
        return not self._under_way and all(x.is_idle for x in self._schedulers)

    @property
    def wants_more(self) -> bool:
        """Whether a lane has too few requests waiting to fill a step."""
        return any(x.waiting_tokens < self.size.width for x in self._schedulers)

    @property
    def cache_entries(self) -> int:
        """How many tokens each lane's KV cache has room for now."""
        return self._cache[0].keys.shape[1] if self._cache else 0

    @property
    def num_lanes(self) -> int:
        return len(self._schedulers)

    @property
    def heights(self) -> list[int]:
        """The numbers of rows that its steps are padded to."""
        return sorted({bucket(rows + 1, self._free_rows) for rows in range(self.size.width)})

    def submit(self, request: TokenRequest) -> Generation:
        """Queues a request in the lane that can start on it soonest, given what each has cached."""
        if request.longest > self.size.cache:
            raise InputError(
                f"A request of {request.longest} tokens does not fit a cache of {self.size.cache}."
            )
        generation = Generation.of(request, self._reads_out)
        with self._lock:
            costs = {x: x.cost(generation) for x in self._schedulers}
            lane = min(costs, key=lambda x: costs[x] + x.load)
            lane.add(generation, costs[lane])
        return generation

    def cancel(self, generation: Generation) -> None:
        """Stops a request. The next step frees its part of the cache."""
        generation.cancel()

    def resize(self, size: EngineSize) -> None:
        """Goes on with an empty cache of this size, and cancels requests too long for it."""
        with self._lock:
            self.size, self._cache, self._under_way = size, [], None  # that step will run again
            for scheduler in self._schedulers:
                scheduler.restart(size)
                for generation in scheduler.generations:
                    if generation.request.longest > size.cache:
                        generation.cancel()

    def step(self) -> list[Generation]:
        """Finishes the step under way, and returns the generations that it advanced.

        The next step has started by then, so the devices work while the caller does.
        """
        with self._lock:
            try:
                earlier, self._under_way = self._under_way, None
                if earlier and self._overlaps:
                    self._start_step(earlier.results)
                advanced = self._finish_step(earlier) if earlier else []
                if not self._under_way:
                    self._start_step(None)
            except BaseException:  # after an interrupt the cache may be half written
                self.reset()
                raise
        return advanced

    def run[Item](
        self, requests: Iterable[tuple[Item, TokenRequest] | None]
    ) -> Iterator[tuple[Item, Generation]]:
        """Yields each item with its finished generation, in the order that they finish.

        It takes requests only as fast as it can start them. None stands for a request that
        waits on an earlier one's result. Several runs may share an engine.
        """
        unread = iter(requests)
        running: dict[Generation, Item] = {}
        try:
            while True:
                while (self.wants_more or not running) and (entry := next(unread, None)):
                    running[self.submit(entry[1])] = entry[0]
                if not running:
                    return
                self.step()
                for generation in [x for x in running if x.is_done]:
                    if generation.is_cancelled:
                        raise RuntimeError("Generation was cut short by an earlier failure.")
                    yield running.pop(generation), generation
        finally:
            for generation in running:
                self.cancel(generation)

    def reset(self) -> None:
        """Cancels every request, and frees the cache."""
        for scheduler in self._schedulers:
            for generation in scheduler.generations:
                generation.cancel()
        long_after, page = self.model.config.long_after, PAGE if self._is_paged else 1
        self._schedulers = [Scheduler(self.size, long_after, page) for _ in self._mesh.devices]
        self._cache = []
        self._under_way = None

    def _finish_step(self, started: _Started) -> list[Generation]:
        results, advanced = started.on_host(), []
        for lane, (step, scheduler) in enumerate(zip(started.lanes, self._schedulers, strict=True)):
            advanced += step.absorb(jax.tree.map(operator.itemgetter(lane), results))
            scheduler.advance()
        if not all(step.is_finite for step in started.lanes):  # a NaN spreads to other prompts
            self.resize(self.size)
        return [generation for generation in advanced if not generation.is_cancelled]

    def _start_step(self, unread: Results | None) -> None:
        for scheduler in self._schedulers:
            scheduler.remove_done()
        steps = [batching.LaneStep(scheduler.schedule()) for scheduler in self._schedulers]
        if not any(step.rows.tokens for step in steps):
            return
        if (entries := max(x.tree.size for x in self._schedulers)) > self.cache_entries:
            self._grow(entries)
        layouts = [self._layouts(steps, spec) for spec in self.model.config.attentions]
        batches = batching.batches_of(steps, layouts, entries, self._free_rows)
        runs_ahead = any(min(step.rows.tokens, default=0) < 0 for step in steps)
        self._cache, results = self._step(
            self._cache, lanes.to_lanes(self._mesh, batches), unread if runs_ahead else None
        )
        self._under_way = _Started(steps, results, lanes.from_lanes(self._mesh, results))

    def _layouts(self, steps: Sequence[batching.LaneStep], spec: AttentionSpec) -> Sequence[Layout]:
        """Returns each lane's layout for one kind of attention."""
        rows, height = [step.rows for step in steps], batching.rows_of(steps, self._free_rows)
        if self._is_paged:
            return paging.pagings(rows, height, spec)
        shapes = [self._with_kernel(x, spec) for x in tile_shapes(self._platform, height)]
        return tiling.tilings(rows, height, shapes, spec.window, self.cache_entries)

    def _grow(self, entries: int) -> None:
        """A layer at a time, so that only one is ever held twice."""
        self._cache = self._cache or [None] * self.model.config.num_layers
        for layer, spec in enumerate(self.model.config.layers):
            resized = self._step.programs.resized(spec.attention, entries)
            self._cache[layer] = jax.block_until_ready(resized(None, self._cache[layer]))

    @property
    def _free_rows(self) -> int:
        """Never so many that a step would be padded beyond its planned width."""
        return min(free_rows(self._platform, self._weights), self.size.width - 1)

    @property
    def _platform(self) -> str:
        return self._mesh.devices.flat[0].platform

    def _with_kernel(self, shape: TileShape, spec: AttentionSpec) -> TileShape:
        """Prefill goes to the platform's own kernel, once that has passed its check."""
        kernel = attention_kernels.BY_PLATFORM.get(self._platform)
        suits = self.model.dtype == jnp.bfloat16 and shape.rows % _KERNEL_ROWS == 0
        if not (kernel and suits and lanes.is_unsplit(self._mesh)):
            return shape
        queries = shape.batch, shape.rows, spec.num_kv_heads, spec.group, spec.head_dim
        return shape._replace(
            kernel=attention_kernels.checked(kernel, self._mesh, queries, shape.keys)
        )

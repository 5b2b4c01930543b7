"""The model under study, behind the cache. Its tokenizer and weights are loaded only when something is missing."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from causal_assets.encodings import Encoding, Framing, Turn
from causal_assets.engine.source import Shape, Source
from causal_assets.errors import CausalError
from causal_assets.ids import canonical, content_id
from causal_assets.model_files import identifying_files, locate
from causal_assets.progress import progress
from causal_assets.readouts import Activations, Outcome
from causal_assets.store import outcomes as stored
from causal_assets.store.inbox import Change
from causal_assets.studies.identity import file_hashes
from causal_assets.studies.run import NotYetError, Run
from causal_assets.trials import ENGINE_VERSION, Trial

if TYPE_CHECKING:
    from causal_assets.engine.executor import Executor
    from causal_assets.engine.tokens import Tokenizer

T = TypeVar("T")

SLICE = 50_000  # trials planned at once, which bounds memory whatever the number of prompts
_SAVE_EVERY = 8.0  # seconds
_SAVE_BYTES = 64 << 20


class Subject:
    def __init__(self, run: Run, source: Source, framing: Framing) -> None:
        self.run, self.store, self.source, self.framing = run, run.store, source, framing
        self.folder = locate(source.name, source.revision)
        self.files = []  # for the model, then each adapter: file name -> SHA-256
        for folder in (self.folder, *map(locate, source.adapters)):
            paths = identifying_files(folder)
            self.files.append(dict(zip((path.name for path in paths), file_hashes(self.store, paths), strict=True)))
        self.model_id = content_id(self.files, source.dtype, source.device.split(":")[0])
        self._setup = content_id({n: h for n, h in self.files[0].items() if "safetensors" not in n}, ENGINE_VERSION)
        self._counted: set[str] = set()  # by a dry run

    def with_adapter(self, adapter: str) -> Self:
        return type(self)(self.run, replace(self.source, adapters=(*self.source.adapters, adapter)), self.framing)

    @cached_property
    def shape(self) -> Shape:
        def read(_: int) -> object:
            from causal_assets.engine.model import read_config, shape_of

            return asdict(shape_of(read_config(self.folder)))

        return Shape(**self.store.remember([("shape", self._setup)], read)[0])

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from causal_assets.engine.tokens import Tokenizer

        return Tokenizer(self.folder)

    @cached_property
    def executor(self) -> "Executor":
        from causal_assets.engine.executor import Executor
        from causal_assets.engine.model import load_model

        if self.run.dry:
            raise NotYetError("the model must be run first")
        return Executor(load_model(self.source, self.tokenizer.stop_tokens))

    def unload(self) -> None:
        """Frees the weights, until they are needed again."""
        self.__dict__.pop("executor", None)

    def encode(
        self, prompts: Sequence[str], histories: Sequence[Sequence[Turn]] = (), replies: Sequence[str] = ()
    ) -> list[Encoding]:
        asked = list(zip(prompts, histories or [()] * len(prompts), replies or [""] * len(prompts), strict=True))
        setup = content_id(self._setup, asdict(self.framing))

        def encode(i: int) -> object:
            return vars(self.tokenizer.encode(asked[i][0], self.framing, *asked[i][1:]))

        answers = self.store.remember([("encoding", setup, each) for each in asked], encode)
        return [Encoding(**{k: tuple(v) if isinstance(v, list) else v for k, v in a.items()}) for a in answers]  # type: ignore[arg-type]

    def single_token(self, text: str) -> int:
        return int(self.store.remember([("token", self._setup, text)], lambda _: self.tokenizer.single(text))[0])

    def ids(self, trials: Iterable[Trial]) -> list[str]:
        return [trial.id(self.model_id) for trial in trials]

    def ensure(self, plan: Callable[[], Iterable[Trial]], title: str) -> int:
        """Computes and stores the planned trials that are missing, and returns their number.

        The plan is gone through twice, to count and to compute, so that it is never held whole.
        """
        total = 0
        for missing in self._missing(plan()):
            total += len(missing.keys() - self._counted)
            if self.run.dry:
                self.run.computed += len(missing.keys() - self._counted)
                self._counted.update(missing)
        if total and not self.run.dry:
            with progress(title, total) as advance:
                for missing in self._missing(plan()):
                    self._compute(list(missing.values()), advance)
        return total

    def outcomes(self, trials: Sequence[Trial], title: str = "Trials") -> list[Outcome]:
        """The outcomes of trials that do not read states, in order."""
        return stored.load_outcomes(self.store, self.computed(trials, title))

    def texts(self, trials: Sequence[Trial], title: str = "Generations") -> list[str | None]:
        return stored.load_texts(self.store, self.computed(trials, title))

    def states(self, trials: Sequence[Trial], title: str = "Activations") -> NDArray[np.float32]:
        """[trials, layers, width], for trials that pool states at one site and the same layers."""
        states = stored.load_states(self.store, self.computed(trials, title))
        if trials and (not states.size or np.isnan(states).any()):
            raise CausalError(f"The states of some prompts overflowed in {self.source.dtype}. Use a wider dtype.")
        return states

    def record(self) -> Change:
        row = {"model_id": self.model_id, "model": self.source.name, "source": canonical(asdict(self.source))}
        shape = {name: getattr(self.shape, name) for name in ("architecture", "layers", "width")}
        return Change("models", [row | shape | {"files": canonical(self.files)}])

    def computed(self, trials: Sequence[Trial], title: str) -> list[str]:
        """The trials' ids, once all are stored."""
        self.ensure(lambda: trials, title)
        if self._counted.intersection(ids := self.ids(trials)):
            raise NotYetError("it builds on trials that must be computed first")
        return ids

    def _missing(self, trials: Iterable[Trial]) -> Iterator[dict[str, Trial]]:
        for some in slices(trials):
            by_id = dict(zip(self.ids(some), some, strict=True))
            found = stored.stored(self.store, list(by_id))
            self.run.note("trial", by_id)
            self.run.count_reused(trial_id for trial_id, run_id in found.items() if run_id != self.run.run_id)
            if len(found) < len(by_id):
                yield {trial_id: trial for trial_id, trial in by_id.items() if trial_id not in found}

    def _compute(self, trials: list[Trial], advance: Callable[[int], None]) -> None:
        unsaved: dict[Trial, Outcome] = {}
        saved_at, size = time.monotonic(), 0
        try:
            for part in self.executor.run(trials):
                unsaved |= part
                size += sum(each.values.nbytes for each in part.values() if isinstance(each, Activations))
                advance(len(part))
                if time.monotonic() - saved_at > _SAVE_EVERY or size > _SAVE_BYTES:
                    saving, unsaved, size = unsaved, {}, 0
                    self._save(saving)
                    saved_at = time.monotonic()
        finally:  # Ctrl-C keeps what is finished
            self._save(unsaved)

    def _save(self, outcomes: dict[Trial, Outcome]) -> None:
        if outcomes:
            changes = stored.outcome_changes(outcomes, self.model_id, self.run.run_id, self.tokenizer.decode)
            self.store.write(self.record(), *changes)
            self.run.computed += len(outcomes)


def slices(items: Iterable[T], size: int = SLICE) -> Iterator[list[T]]:
    remaining = iter(items)
    while some := list(islice(remaining, size)):
        yield some

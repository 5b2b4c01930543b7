"""Running trials: on the planner where the model allows it, within a memory budget."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import torch

from causal_assets.engine.batches import Budget, by_prompt, full_length, generation_batches, pass_batches
from causal_assets.engine.checks import check_trial
from causal_assets.engine.forward import Pass
from causal_assets.engine.generation import generate
from causal_assets.engine.model import Model
from causal_assets.engine.network import Network, read_network
from causal_assets.engine.packed import run_packed
from causal_assets.engine.plain import PlainExecutor
from causal_assets.errors import CausalError
from causal_assets.readouts import Failure, FirstToken, Generate, Outcome
from causal_assets.trials import Trial

log = logging.getLogger(__name__)
Outcomes = dict[Trial, Outcome]

_CPU_MEMORY = 768 << 20
_LEAST_MEMORY = 1 << 16
_CPU_BATCH_FLOPS = 1.5e12  # for each thread: 5 to 20 seconds
_GPU_BATCH_FLOPS = 1e15
_CPU_SLOTS, _GPU_SLOTS = 256, 1024
_FEWEST_SLOTS = 16  # with fewer, a step takes as long, since it waits for the weights


class Executor:
    def __init__(self, model: Model, memory: int | None = None) -> None:
        """`memory` is the bytes of working memory beside the weights."""
        self.model, self.plain = model, PlainExecutor(model)
        self.network = self._checked(read_network(model))
        self.memory = memory or _default_memory(model)

    def outcomes(self, trials: Sequence[Trial]) -> list[Outcome]:
        """The outcome of each trial, in order."""
        found = {trial: outcome for part in self.run(trials) for trial, outcome in part.items()}
        return [found[trial] for trial in trials]

    def run(self, trials: Iterable[Trial]) -> Iterator[Outcomes]:
        """Yields the outcomes of the distinct trials in any order, a batch at a time."""
        pending = dict.fromkeys(trials)
        for trial in pending:
            check_trial(trial, self.model)
        while pending:
            try:
                for part in self._run(list(pending)):
                    for trial in part:
                        del pending[trial]
                    yield part
            except (MemoryError, RuntimeError) as error:
                self._shrink(error)

    @torch.inference_mode()
    def _run(self, trials: list[Trial]) -> Iterator[Outcomes]:
        if self.network is None:
            yield from ({trial: self.plain.outcome(trial)} for trial in by_prompt(trials))
            return
        for part in self._planned(self.network, trials):
            # NaN passes through an attention mask, so a failure may be a neighbour's: try it alone.
            failed = [trial for trial, outcome in part.items() if isinstance(outcome, Failure)]
            yield part | {trial: self.plain.outcome(trial) for trial in failed}

    def _planned(self, network: Network, trials: list[Trial]) -> Iterator[Outcomes]:
        single = [trial for trial in trials if not isinstance(trial.readout, Generate)]
        for batch in pass_batches(single, len(network.blocks), self._budget(network)):
            yield run_packed(network, batch)
        for batch in generation_batches(trial for trial in trials if isinstance(trial.readout, Generate)):
            slot = full_length(batch[-1]) * (len(network.blocks) * _kv_bytes(network) + _row_bytes(network))
            most = _CPU_SLOTS if self.model.device.type == "cpu" else _GPU_SLOTS
            # Nothing is stored until a row finishes, so long continuations go in smaller waves.
            most = min(most, max(_FEWEST_SLOTS, self._budget(network).work // _new_tokens(batch[-1])))
            yield from generate(network, batch, max(1, min(most, self.memory // slot)))

    def _budget(self, network: Network) -> Budget:
        on_cpu = self.model.device.type == "cpu"
        flops = _CPU_BATCH_FLOPS * torch.get_num_threads() if on_cpu else _GPU_BATCH_FLOPS
        per_row = 2 * sum(weight.numel() for weight in self.model.blocks.parameters())
        return Budget(rows=self.memory // _row_bytes(network), work=int(flops / per_row))

    def _shrink(self, error: Exception) -> None:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
            raise error
        self.memory //= 2
        if self.network is None or self.memory < _LEAST_MEMORY:
            raise CausalError(
                "Out of memory on a single trial. Use a smaller dtype, shorter prompts or a `device_map`."
            ) from error
        log.warning("Out of memory; going on with batches of half the size.")
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _checked(self, network: Network | None) -> Network | None:
        """A setting or a release of transformers that the planner misreads must not change any result."""
        if network is None:
            return None
        shape = self.model.shape
        probe = Trial(tuple(i * 37 % shape.vocabulary for i in range(1, min(9, shape.context or 9))), (), FirstToken())
        current, wanted = Pass(network, [probe]), self.plain.logits(probe)
        for layer in range(shape.layers):
            current.step(layer)
        error = (network.logits(current.h[-1:]) - wanted).norm() / wanted.norm()
        if error <= (1e-3 if self.model.hf.dtype == torch.float32 else 0.1):
            return network
        log.warning("The planner does not reproduce this model; running one forward pass per trial.")
        return None


def _new_tokens(trial: Trial) -> int:
    return full_length(trial) - len(trial.tokens)


def _kv_bytes(network: Network) -> int:
    heads = network.blocks[0].heads
    return int(2 * heads.kv * heads.size * network.model.hf.dtype.itemsize)


def _row_bytes(network: Network) -> int:
    """A state, its copy while lanes divide, its key and value, its MLP units when captured, and its indices."""
    model = network.model
    return (2 * model.shape.width + model.width("mlp")) * 4 + _kv_bytes(network) + 1024


def _default_memory(model: Model) -> int:
    gpus = {weight.device for weight in model.hf.parameters() if weight.device.type == "cuda"}
    return min((int(0.6 * torch.cuda.mem_get_info(gpu)[0]) for gpu in gpus), default=_CPU_MEMORY)

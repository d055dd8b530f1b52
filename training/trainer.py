"""What the SFT and GRPO trainers share: arguments, trainable weights and micro-batches."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import huggingface_hub.constants
import torch
from accelerate import PartialState
from peft import LoraConfig, LoraModel
from torch import Tensor
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from effort_router.core.config.training import RouterConfig, TrainingConfig
from effort_router.core.errors import UserError
from effort_router.core.progress import bar
from effort_router.envs.experiment import Experiment
from effort_router.routers.model import RouterModel
from effort_router.routers.rows import batches_within

# Renamed within the range of transformers releases that we support.
CHECKPOINTING = (
    "activation_checkpointing" if hasattr(TrainingArguments, "activation_checkpointing") else "gradient_checkpointing"
)


def process_state() -> PartialState:
    return PartialState(cpu=not torch.cuda.is_available())


def per_process(total: int, name: str) -> int:
    processes = process_state().num_processes
    if total % processes:
        raise UserError(f"{name} is {total}, which {processes} processes cannot share equally")
    return int(total // processes)


def trainer_arguments(kind: Any, experiment: Experiment, config: TrainingConfig, **own: Any) -> Any:
    """A TRL config of class `kind`, from the settings that both stages have and the stage's `own`."""
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each training run otherwise
    gpu = torch.cuda.is_available()
    shared = {
        "output_dir": str(experiment.dir.path),
        "seed": experiment.config.seed,
        "use_cpu": not gpu,
        "bf16": gpu and torch.cuda.is_bf16_supported(including_emulation=False),
        "learning_rate": config.learning_rate,
        "weight_decay": config.weight_decay,
        "lr_scheduler_type": "cosine",
        "warmup_steps": config.warmup,
        CHECKPOINTING: config.gradient_checkpointing,
        "ddp_find_unused_parameters": False,
        "remove_unused_columns": False,
        "dataloader_pin_memory": False,
        "save_strategy": "no",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": "none",
    }
    arguments = kind(**shared, **own)
    # One process uses one GPU. Seeing several, transformers would pick nn.DataParallel, which TRL refuses.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


@contextmanager
def trainable(model: RouterModel, config: RouterConfig, writes: bool) -> Iterator[None]:
    """Chooses the weights that learn. LoRA adapters are merged into the model at the end."""
    model.writes = writes
    lm, lora = model.lm, None
    if config.lora_rank:
        adapter = LoraConfig(r=config.lora_rank, lora_alpha=2 * config.lora_rank, target_modules="all-linear")
        lora = LoraModel(lm, adapter, "default")
    else:
        # In this order, because the two may be one tensor.
        lm.lm_head.requires_grad_(config.train_embeddings and writes)
        lm.get_input_embeddings().requires_grad_(config.train_embeddings)
    yield
    if lora:
        lora.merge_and_unload()


class MicroBatches:
    """For a TRL trainer: one optimiser step over any number of rows, a bounded number of tokens at a time.

    A subclass turns the step's inputs into items that have a `row`, and gives the number that their summed loss
    is divided by.
    """

    loss_is_scaled_for_ga = True
    micro_batch_tokens: int
    accelerator: Any
    _metrics: Any

    def items_of(self, inputs: Any) -> tuple[Sequence[Any], float]:
        raise NotImplementedError

    def _prepare_inputs(self, inputs: Any) -> Any:
        return inputs

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        start = time.perf_counter()
        items, count = self.items_of(inputs)
        batches = batches_within([item.row for item in items], self.micro_batch_tokens)
        accelerator = self.accelerator
        everyone = accelerator.gather(torch.tensor([[len(batches), count]], device=accelerator.device))
        # Gradients are averaged over processes, and each must make the same number of passes.
        passes, divisor = int(everyone[:, 0].max()), float(everyone[:, 1].float().mean())
        losses = []
        for index in range(passes):
            batch, weight = (batches[index], 1 / divisor) if index < len(batches) else (range(1), 0.0)
            accelerator.sync_gradients = index == passes - 1
            with nullcontext() if accelerator.sync_gradients else accelerator.no_sync(model):
                micro_batch = {"items": [items[at] for at in batch], "weight": weight}
                losses.append(super().training_step(model, micro_batch, None))  # type: ignore[misc]
        loss = torch.stack(losses).sum()
        if not loss.isfinite():
            raise UserError("training diverged; lower its learning_rate")
        self._metrics["train"]["items"].append(float(everyone[:, 1].sum()))
        self._metrics["train"]["seconds"].append(time.perf_counter() - start)
        return loss


def fit(trainer: Any, title: str) -> list[dict[str, float]]:
    """Trains under a progress bar, frees the optimiser, and gives each step's metrics."""
    with bar(title, trainer.args.max_steps) as advance:

        class Advance(TrainerCallback):
            def on_step_end(self, *_: Any, **__: Any) -> None:
                advance()

        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(Advance())
        trainer.train()
    trainer.optimizer.state.clear()
    trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    trainer.accelerator.free_memory()
    return [entry for entry in trainer.state.log_history if "loss" in entry]

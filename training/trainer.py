"""What the SFT and GRPO trainers share: arguments, micro-batches and the run itself."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import torch
from accelerate import PartialState
from safetensors.torch import save_file
from torch import Tensor
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from effort_router.core.config.training import GrpoConfig, TrainingConfig
from effort_router.core.errors import UserError
from effort_router.core.progress import bar, note
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.hardware import best_device, has_native_bfloat16
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.rows import batches_within
from effort_router.training.learning import plain_weights
from effort_router.training.resume import SaveEvery, last_state, resume_folder
from effort_router.training.trl_private import TrainerHooks, on_one_gpu

# Renamed within the range of transformers releases that we support.
CHECKPOINTING = (
    "activation_checkpointing" if hasattr(TrainingArguments, "activation_checkpointing") else "gradient_checkpointing"
)


def process_state() -> PartialState:
    return PartialState(cpu=not torch.cuda.is_available())


def in_bfloat16(config: TrainingConfig) -> bool:
    """The smaller of GRPO's directions are finer than bfloat16 can tell."""
    moves_finely = isinstance(config, GrpoConfig) and config.directions is not None
    return config.bfloat16 and not moves_finely and has_native_bfloat16(best_device())


def per_process(total: int, name: str) -> int:
    processes = process_state().num_processes
    if total % processes:
        raise UserError(f"{name} is {total}, which {processes} processes cannot share equally")
    return int(total // processes)


def trainer_arguments(kind: Any, experiment: Experiment, stage: str, **own: Any) -> Any:
    """A TRL config of class `kind`, from the settings that both stages have and the stage's `own`."""
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each training run otherwise
    config: TrainingConfig = getattr(experiment.config, stage)
    shared = {
        "output_dir": str(resume_folder(experiment, stage, process_state().num_processes)),
        "run_name": f"{experiment.dir.path.name}-{stage}",
        "seed": experiment.config.seed,
        "use_cpu": not torch.cuda.is_available(),
        "bf16": in_bfloat16(config),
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
        "report_to": config.report_to,
    }
    return on_one_gpu(kind(**shared, **own))


class MicroBatches(TrainerHooks):
    """For a TRL trainer: one optimiser step over any number of rows, a bounded number of tokens at a time.

    A subclass turns the step's inputs into items that have a `row`, and gives the number that their summed loss
    is divided by.
    """

    loss_is_scaled_for_ga = True
    settings: TrainingConfig
    model: Any
    accelerator: Any

    def items_of(self, inputs: Any) -> tuple[Sequence[Any], float]:
        raise NotImplementedError

    def create_model_card(self, **_: Any) -> None:
        """TRL would write one with every saved state."""

    def save_model(self, output_dir: str, **_: Any) -> None:
        """The weights that learn, for resuming. DeepSpeed keeps its own with the optimiser's state."""
        if self.accelerator.is_main_process:
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            if not self.accelerator.state.deepspeed_plugin:
                learning = {name: x.data for name, x in self.model.named_parameters() if x.requires_grad}
                save_file(learning, Path(output_dir, "model.safetensors"))

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        start = time.perf_counter()
        items, count = self.items_of(inputs)
        batches = batches_within([item.row for item in items], self.settings.micro_batch_tokens)
        accelerator = self.accelerator
        everyone = accelerator.gather(torch.tensor([[len(batches), count]], device=accelerator.device))
        # Gradients are averaged over processes, and each must make the same number of passes.
        passes, divisor = int(everyone[:, 0].max()), float(everyone[:, 1].float().mean()) or 1.0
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
        self.record("items", float(everyone[:, 1].sum()))
        self.record("seconds", time.perf_counter() - start)
        return loss


def fit(trainer: Any, model: RouterModel, title: str) -> list[dict[str, float]]:
    """Trains from the last saved state, if any, and puts the result in `model`. Gives each step's metrics."""
    saved = last_state(Path(trainer.args.output_dir))
    if saved:
        note(f"{title} resumes after step {saved.name.rpartition('-')[2]} of {trainer.args.max_steps}.")
    with bar(title, trainer.args.max_steps) as advance:

        class Advance(TrainerCallback):
            def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
                for _step in range(state.global_step):
                    advance()

            def on_step_end(self, *_: Any, **__: Any) -> None:
                advance()

        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(Advance())
        trainer.add_callback(SaveEvery(trainer.settings.checkpoint_minutes, trainer.accelerator))
        trainer.train(resume_from_checkpoint=saved and str(saved))
    with plain_weights(trainer.model, trainer.accelerator) as state:
        model.load_state_dict(state)
    trainer.accelerator.free_memory()
    return [entry for entry in trainer.state.log_history if "loss" in entry]

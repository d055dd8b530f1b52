# DeepSpeed ZeRO-3: optimiser state, gradients and weights are sharded. Needs the `deepspeed` extra.
#   accelerate launch --config_file configs/accelerate/zero3.yaml --num_processes 4 -m effort_router.training.sft qwen3
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 2
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false  # the warm start and the rollouts need a whole model beside the sharded one
  gradient_clipping: 1.0
  gradient_accumulation_steps: 1  # micro_batch_tokens does this job
  offload_optimizer_device: none
  offload_param_device: none

# A whole copy of the router and its optimiser on each device.
#   accelerate launch --config_file configs/accelerate/ddp.yaml --num_processes 4 -m effort_router.training.sft qwen3
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2

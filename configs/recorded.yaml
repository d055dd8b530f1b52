# A file of recorded runs: effort-router run recorded env.path=FILE. Runs on a CPU or a GPU.
env:
  kind: recorded
router:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: auto
  pooling: true
  train_embeddings: false
  rationale: none
  view: {window: 1024, task_tokens: 384}
# SFT and GRPO add nothing to the warm start on such data, so they are off. Set their epochs to try them.
sft:
  epochs: 0
  learning_rate: 1.0e-5
  batch_size: 32
  micro_batch_tokens: 1024
grpo:
  epochs: 0
  learning_rate: 2.0e-6
  batch_size: 32
  group_size: 16
  micro_batch_tokens: 1024
eval:
  points: 21

# Your agent's logs, replayed against your own endpoint:
#   effort-router run logs env.path=FILE backbone.model=NAME backbone.base_url=URL budget_usd=N
# Add env.outcomes=FILE if a table says which conversations succeeded.
env:
  kind: logs
label:
  lazy: false  # so that every conversation can serve calibration
router:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: auto
  train_embeddings: false
  rationale: none
  view: {window: 2048, task_tokens: 384, action_tokens: 48, observation_tokens: 128}
# SFT and GRPO add nothing to the warm start on such data, so they are off. Set their epochs to try them.
sft:
  epochs: 0
  learning_rate: 1.0e-5
  batch_size: 8
  micro_batch_tokens: 1024
grpo:
  epochs: 0
  learning_rate: 2.0e-6
  batch_size: 8
  group_size: 16
  micro_batch_tokens: 1024
eval:
  points: 21

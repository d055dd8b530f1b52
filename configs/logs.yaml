# Your agent's logs, replayed against your own endpoint:
#   effort-router run logs env.path=FILE backbone.model=NAME backbone.base_url=URL budget_usd=N
env:
  kind: logs
router:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 6
  train_embeddings: false
  rationale: none
  view: {window: 2048, task_tokens: 256, action_tokens: 48, observation_tokens: 128}
sft:
  learning_rate: 1.0e-5
  batch_size: 8
  micro_batch_tokens: 1024
grpo:
  learning_rate: 2.0e-6
  batch_size: 8
  group_size: 16
  micro_batch_tokens: 1024
eval:
  points: 21

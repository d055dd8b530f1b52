# Built-in tasks, a simulated backbone and a small real router. Runs on a CPU with no key.
env:
  kind: builtin
  tasks: 600
split:
  validation: 0.3
  test: 0.4
router:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 2
  drafts: false  # they would double the time
  train_embeddings: false
  rationale: after
  rationale_tokens: 32
  view: {window: 1024, task_tokens: 64, action_tokens: 20, glance_tokens: null, observation_tokens: 24}
sft:
  learning_rate: 4.0e-4
  batch_size: 2
  rationale_weight: 0.003
  micro_batch_tokens: 1024
grpo:
  directions: 32
  learning_rate: 0.05
  temperature: 0.02  # a step of these tasks is worth about a tenth of a task
  epochs: 2
  batch_size: 8
  group_size: 4
  micro_batch_tokens: 1024
eval:
  points: 5

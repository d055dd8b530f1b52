# Every router head to head on the built-in tasks, on a CPU with no key. The backbone is simulated, and
# SmolLM2-135M stands in for the models that would write SALE's plans and scores and EoM's wake-ups and mutations.
routers: [all]
env:
  kind: builtin
  tasks: 280
split:
  validation: 0.2
  test: 0.35
router:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 4
  train_embeddings: false
  rationale: none
  view: {window: 1024, task_tokens: 64, action_tokens: 20, glance_tokens: 16, observation_tokens: 40}
sft:
  learning_rate: 4.0e-4
  batch_size: 2
  micro_batch_tokens: 1024
grpo:
  learning_rate: 5.0e-6
  epochs: 0.25
  batch_size: 8
  micro_batch_tokens: 1024
eval:
  points: 5
writer:
  local: HuggingFaceTB/SmolLM2-135M-Instruct
  view_characters: 100
sale:
  plan_tokens: 24
  neighbours: 1
  wave: 8
  fit_tasks: 36
eom:
  episodes: 30
  min_agents: 3
  max_agents: 6
  prompt_tokens: 20

# Every router head to head on the built-in tasks, on a CPU with no key. The backbone is simulated, and
# SmolLM2-135M stands in for the models that would write SALE's plans and scores and EoM's wake-ups and mutations.
routers: [all]
env:
  kind: builtin
  tasks: 120
split:
  validation: 0.15
  test: 0.35
router:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
  layers: 2
  drafts: false
  train_embeddings: false
  rationale: none
  view: {window: 1024, task_tokens: 64, action_tokens: 20, glance_tokens: null, observation_tokens: 24}
sft:
  learning_rate: 4.0e-4
  batch_size: 2
  micro_batch_tokens: 1024
grpo:
  directions: 32
  learning_rate: 0.05
  temperature: 0.02
  batch_size: 8
  group_size: 4
  micro_batch_tokens: 1024
eval:
  points: 4
writer:
  local: HuggingFaceTB/SmolLM2-135M-Instruct
  view_characters: 100
sale:
  plan_tokens: 24
  neighbours: 1
  wave: 14
  fit_tasks: 36
eom:
  episodes: 30
  min_agents: 3
  max_agents: 5
  prompt_tokens: 20

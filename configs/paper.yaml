# Ares as published (Yang, Hou, Wei, Bao and Chang, 2026), with the same models and server as the qwen3 recipe.
backbone:
  model: openai/gpt-oss-20b
  base_url: http://127.0.0.1:8000/v1
  params: {temperature: 1}
label:
  rule: unanimous
  lazy: false
  keep_unreliable: true
objective:
  target: label
router:
  base: Qwen/Qwen3-1.7B
  cost_range: false
  rationale: before
  rationale_tokens: 512
  view: {kind: tail, tail_characters: 8000, window: 4096}
sft:
  warm_start: false
  learning_rate: 5.0e-6
  weight_decay: 0.01
  epochs: 3
  batch_size: 64
  rationale_weight: 1
grpo:
  learning_rate: 1.5e-6
  epochs: 5
  batch_size: 32
  group_size: 16
  temperature: 0.6
  text_temperature: 0.6
  kl: 0.01
  reward: paper
  task_filter: {rollouts: 8, always_solved: 0.3}
  scale_advantages: true

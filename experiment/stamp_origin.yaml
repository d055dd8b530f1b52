# The value of each setting that a stamp leaves out. Never change one: see stamps.py.
Config: {seed: 0, budget_usd: null, concurrency: 32, most_lost: 0.3, judge: null, teacher: null, user: null, folds: null,
  routers: null}
EnvConfig: {kind: builtin, path: null, tasks: 1000, max_steps: 30, tools: null, system: null, grading: auto}
TauConfig: {domain: retail}
SearchConfig: {corpus: null, results: 5, snippet_characters: 2000, part_characters: 12000, k1: 0.9, b: 0.4}
BrowserConfig: {benchmark: miniwob, names: null, instances: 10, reset: false, part_characters: 12000, chromium: null,
  python: null, timeout: 180}
CustomConfig:
  loader: null
  params: {}
SplitConfig: {validation: 0.2, test: 0.2, by_group: false}
BackboneConfig:
  model: simulated
  base_url: null
  api: null
  api_key_env: null
  price: null
  params: {}
  max_output_tokens: 16384
  timeout: 600
  retries: 10
  shared_cache: false
  levels:
  - {name: low, model: null, params: {reasoning_effort: low}, price: null}
  - {name: medium, model: null, params: {reasoning_effort: medium}, price: null}
  - {name: high, model: null, params: {reasoning_effort: high}, price: null}
Price: {cached: null, written: null, long: null}
LongPrice: {cached: null, written: null, long: null}
Level:
  model: null
  params: {}
  price: null
Assistant:
  base_url: null
  api: null
  api_key_env: null
  price: null
  params: {}
  max_output_tokens: 16384
  timeout: 600
  retries: 10
PilotConfig: {size: 30, stop: true}
CollectConfig: {attempts: 3, path: null}
LabelConfig:
  samples: 3
  rule: majority
  keep_unreliable: false
  lazy: true
  exhaustive_share: 0.1
  tools: {}
  messages: null
ToolRule: {match: arguments, key_arguments: null}
ObjectiveConfig: {target: utility, cost_weight: null, step_weight: null}
RouterConfig: {base: Qwen/Qwen3-1.7B, layers: null, pooling: false, cost_range: true, lora_rank: null, train_embeddings: true,
  rationale: after, rationale_tokens: 160, price: null, drafts: true}
ViewConfig: {kind: append, window: 4096, task_tokens: 512, action_tokens: 64, observation_tokens: 192, glance_tokens: 64,
  tail_characters: 8000}
SftConfig:
  learning_rate: 1.0e-05
  weight_decay: 0.0
  warmup: 0.1
  micro_batch_tokens: 4096
  gradient_checkpointing: false
  bfloat16: true
  checkpoint_minutes: 10
  report_to: []
  epochs: 1
  batch_size: 16
  warm_start: true
  rationale_weight: 0.001
GrpoConfig:
  learning_rate: 1.5e-06
  weight_decay: 0.0
  warmup: 0.1
  micro_batch_tokens: 4096
  gradient_checkpointing: false
  bfloat16: true
  checkpoint_minutes: 10
  report_to: []
  epochs: 1
  batch_size: 16
  group_size: 8
  rollouts: null
  vllm: null
  task_filter: null
  temperature: null
  text_temperature: 0.6
  kl: 0.0
  reward: ledger
  scale_advantages: false
  success_reward: 5.0
  level_penalties: [0.2, 0.5, 1.0]
  normalise_length: true
  format_penalty: 1.0
VllmConfig: {group_port: 51216, timeout: 240}
TaskFilterConfig: {rollouts: 8, always_solved: 0.3}
BaselineConfig: {level: null, tolerance: 0.01, usd_per_task: null}
EvalConfig: {points: 7, trials: 1, resamples: 2000, checkpoint: null, show_text: null, examples: 3}
SaleConfig:
  plan_tokens: 150
  jurors: null
  self_score: true
  entropy: true
  memory: true
  neighbours: 4
  embedder: sentence-transformers/all-MiniLM-L6-v2
  wave: 1
  fit: min_max
  fit_tasks: 120
  bounds: [0.1, 0.5, 2, 10, 50]
  hold_out_every: 3
  search_nodes: 100
EomConfig: {episodes: 200, attempts: 1, wealth: 0.5, base_bid: 0.1, epsilon: 0.05, rent: 0.02, rent_every: 1, signed_outcome: false,
  min_agents: 6, max_agents: 18, exploit_chance: 0.3333333333333333, explore_chance: 0.3333333333333333, birth_every: 2,
  periodic_exploit_chance: 0.5, prompt_tokens: 60, guide: false, auction: true, exploit: true, explore: true}
WriterConfig: {server: null, local: null, price: null, temperature: 0.7, batch_tokens: 2048, view_characters: 4000,
  calibrate: true}

# τ-bench airline, with the models of the qwen3 recipe: effort-router run tau-airline env.path=TRAINING_TASKS budget_usd=N
env:
  kind: tau
  tau: {domain: airline}
split:
  by_group: true  # a customer's tasks are often variants of one another
backbone:
  model: openai/gpt-oss-20b
  base_url: http://127.0.0.1:8000/v1
  params: {temperature: 1}
user: {model: gpt-6.1-terra}
judge: {model: gpt-6.1-terra}
eval:
  trials: 3

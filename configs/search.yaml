# Deep research, with the models of the qwen3 recipe:
#   effort-router run search env.path=QUESTIONS env.search.corpus=DOCUMENTS budget_usd=N
env:
  kind: search
  max_steps: 100  # as in BrowseComp-Plus's own client
backbone:
  model: openai/gpt-oss-20b
  base_url: http://127.0.0.1:8000/v1
  params: {temperature: 1}
judge: {model: gpt-6.1-terra}
eval:
  trials: 3

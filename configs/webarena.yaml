# WebArena on your own copy of its sites, with the models of the qwen3 recipe:
#   effort-router run webarena env.browser.python=VENV/bin/python budget_usd=N
concurrency: 8  # each episode has a browser
env:
  kind: browser
  browser: {benchmark: webarena}
split:
  by_group: true  # tasks of one template differ in a few words
backbone:
  model: openai/gpt-oss-20b
  base_url: http://127.0.0.1:8000/v1
  params: {temperature: 1}
judge: {model: gpt-6.1-terra}
eval:
  trials: 3

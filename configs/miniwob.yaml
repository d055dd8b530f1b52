# MiniWoB in Chromium, with the models of the qwen3 recipe: effort-router run miniwob
concurrency: 8  # each episode has a browser
env:
  kind: browser
  max_steps: 15
  browser:
    benchmark: miniwob
    instances: 20
    # Tasks that need no picture of the page, and whose instances vary with the seed.
    names: [choose-list, click-button, click-checkboxes, click-checkboxes-soft, click-option, click-tab-2, enter-password,
            enter-text, find-word, form-sequence-2, login-user, multi-orderings, read-table, read-table-2, search-engine,
            simple-algebra, simple-arithmetic, use-autocomplete]
backbone:
  model: openai/gpt-oss-20b
  base_url: http://127.0.0.1:8000/v1
  params: {temperature: 1}

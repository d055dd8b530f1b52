# Our method at full size: a Qwen3-1.7B router on a GPU, for gpt-oss-20b served by
#   vllm serve openai/gpt-oss-20b --enable-prompt-tokens-details --enable-auto-tool-choice --tool-call-parser openai
backbone:
  model: openai/gpt-oss-20b
  base_url: http://127.0.0.1:8000/v1
  params: {temperature: 1}
router:
  base: Qwen/Qwen3-1.7B
  rationale: after

{ # SmolLM3-3B on llama.cpp, as the value of one setting: backbone="$(cat examples/smollm3.yaml)"
  model: SmolLM3-3B,
  base_url: "http://127.0.0.1:8080/v1",
  price: {input: 0.1, output: 0.4},  # nominal: nothing is billed, but costs need a unit
  max_output_tokens: 1024,
  timeout: 3600,  # on one core, 16 replies at once take minutes
  levels: [
    {name: direct, params: {chat_template_kwargs: {enable_thinking: false}}},
    {name: thinking, params: {chat_template_kwargs: {enable_thinking: true}}},
  ],
}

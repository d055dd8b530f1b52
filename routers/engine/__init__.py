"""Running the router's network: batches, the KV cache, CUDA graphs and vLLM."""

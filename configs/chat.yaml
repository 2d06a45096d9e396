# Teaches SmolLM2 to answer requests with JSON, through LoRA. Needs the `text` extra, and downloads 270 MB.
model:
  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 8, alpha: 16, match: ["*.q_proj", "*.v_proj"]}

data:
  train: commands.jsonl  # one conversation on each line
  val: 0.1
  context: 256           # tokens in a row; short conversations share one

metrics: [perplexity]
optimizer: {name: adamw, lr: 3e-3, clip_norm: 1.0}
schedule: {name: cosine, warmup_steps: 5}
train: {epochs: 2, batch_size: 1}

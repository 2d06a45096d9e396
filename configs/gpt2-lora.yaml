# Fine-tunes DistilGPT2 on Shakespeare through LoRA alone. Needs the `text` extra, and downloads 355 MB.
extends: gpt2.yaml

model:
  args: {lora_rank: 8}
  init_skip: ["*.lora.*"]
  trainable: ["*.lora.*"]

optimizer: {lr: 2e-3}
checkpoint: {every: 30s}

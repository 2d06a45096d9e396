"""Published checkpoints: their files, the families of models that tlflow has for them, and their weights.

To add a family, write its model in `models/`, with the checkpoint's field names. Then write a function that makes a
`Blueprint` from its `config.json`, and list that in `families.py`.
"""

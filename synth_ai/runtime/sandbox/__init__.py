"""Running what a model wrote.

`session` runs one attempt's commands in its `folder`, behind the `walls` of a kind of sandbox,
while a `guard` holds each to its time and size.
"""

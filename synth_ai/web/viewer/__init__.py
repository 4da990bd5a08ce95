"""The read-only web pages of `synth-ai view`."""

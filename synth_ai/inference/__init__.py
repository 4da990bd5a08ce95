"""The one client for OpenAI-compatible model servers."""

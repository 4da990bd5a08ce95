"""Threads, users' code, child processes and HTTP: what everything above runs on."""

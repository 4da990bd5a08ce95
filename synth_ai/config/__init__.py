"""Settings: reading them from flags and TOML, and checking them."""

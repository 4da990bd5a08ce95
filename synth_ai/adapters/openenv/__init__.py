"""OpenEnv servers, through their wire protocol."""

"""`paired run`: the engine does a protocol's runs through an adapter, and stores them."""

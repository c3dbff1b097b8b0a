"""`cached`: the stage, the keys of values, the fingerprint of code, and the stores."""

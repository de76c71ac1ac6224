"""All that knows ESPnet's insides: its versions, flags, tasks and models."""

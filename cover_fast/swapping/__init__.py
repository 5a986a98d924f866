"""Changes the layers of someone else's model into ours, in place."""

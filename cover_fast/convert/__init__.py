"""OpenNMT-py's checkpoints to model folders."""

"""From source ids to target ids."""

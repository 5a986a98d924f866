"""The paper's table of parameters and speed, and its comparison of trained systems."""

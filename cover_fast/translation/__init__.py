"""From text to text: what happens to a line before and after the search."""

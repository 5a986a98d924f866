"""Reading files: their bytes, their lines, and the sentence pairs that they hold."""

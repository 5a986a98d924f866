"""From files to lines, from lines to sentence pairs, and from sentences to ids."""

ASSERT(_end <= 4M, "the model does not fit in the 4 MiB that the board has for code and constants")

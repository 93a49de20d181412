"""Methods, tokenizers, the kernel, the model and its fitting."""

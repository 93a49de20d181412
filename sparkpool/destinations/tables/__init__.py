"""Tables as destinations: the rules that all of them share, and Delta tables by path."""

"""The table, the kernel, the poolings and fitting."""

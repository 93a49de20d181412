"""Who runs tasks: the interface, and the engine that needs no Spark."""

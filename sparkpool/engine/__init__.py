"""Engines run tasks in parallel. This holds their interface, and the engine that needs no Spark."""

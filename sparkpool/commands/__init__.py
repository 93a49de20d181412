"""The commands, as plain functions of their settings."""
